"""Three real agents on this machine, with a cable between each node and the hub."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nodeagent.protocol import messages, wire
from nodeagent.protocol.attempt import AttemptId, Hooking, Permit, Rule, Share
from nodeagent.protocol.rule_file import parse_rules
from nodeagent.protocol.trace import read_trace
from tests.nodeagent.stand_in import AGENT, ME, PATIENCE, StandIn

NODES = ("node1", "node2")
IDIOMS = Path(__file__).with_name("idioms")
SHIPPED_RULES = Path(__file__).parents[3] / "conf/default.rules"


class Cable:
    """Passes TCP connections on to a port. While it is cut, it loses what is sent."""

    def __init__(self, port: int) -> None:
        self.cut = False
        self.carried = bytearray()
        self.total = 0
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def snap(self) -> None:
        """Breaks the connections that it has now."""
        for end in self._sockets[1:]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.snap()
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in self._sockets:
            end.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                self._sockets.append(near)
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    near.shutdown(socket.SHUT_RDWR)
                    continue
                self._sockets.append(far)
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                self.total += len(data)
                if len(self.carried) < 1 << 20:
                    self.carried += data
                if not self.cut:
                    target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class Host(StandIn):
    prefix: tuple[str, ...] = ()

    def spawn_agent(self, **popen: Any) -> subprocess.Popen[bytes]:
        invitation = msgspec.json.encode(self.invitation)
        argv = [sys.executable, "-c", AGENT, invitation, self.directory, *self.options]
        return subprocess.Popen([*self.prefix, *argv], stdin=subprocess.DEVNULL, **popen)

    def renew(self) -> None:
        while self.socket.poll(0):
            self._peer, frame = self.socket.recv_multipart()
            for message in wire.decode_from_agent(frame):
                if isinstance(message, messages.Heartbeat):
                    self.send(messages.Renewed(message.sent))
                elif isinstance(message, messages.Hello) and self.agent.poll() is None:
                    self.send(self.welcome)
                else:
                    self.inbox.append(message)


class Job:
    def __init__(self, hosts: "Hosts", run: messages.Run, directory: Path) -> None:
        self.hosts, self.run, self.directory = hosts, run, directory

    @property
    def output(self) -> str:
        path = Path(os.fsdecode(self.run.launch.stdout))
        return path.read_text(errors="backslashreplace") if path.exists() else ""

    @property
    def programs(self) -> list[Any]:
        """The trace of the programs that are not on the stay list."""
        path = self.hosts.master.directory / "traces" / str(self.run.permit.id.job)
        programs = read_trace(path, "master").programs
        return [program for program in programs if "heavy" in program.argv[0]]

    def shows(self, text: str) -> None:
        self.hosts.until(lambda: text in self.output)

    def go(self) -> None:
        (self.directory / "go").touch()

    def finish(self) -> str:
        def ended() -> messages.StepEnded | None:
            steps = (m for m in self.hosts.master.inbox if isinstance(m, messages.StepEnded))
            return next((step for step in steps if step.attempt == self.run.permit.id), None)

        self.ended = self.hosts.until(ended)
        return self.output


class Hosts:
    """`private` is a directory of which each node has its own, if mounts can be made."""

    def __init__(self, home: Path, programs: Path, lease: float, cables: bool = True) -> None:
        self.home, self.private, self._programs = home, home / "private", programs
        self.private.mkdir()
        self.hosts: dict[str, Host] = {}
        self.cables: dict[str, Cable] = {}
        self._jobs: list[Job] = []
        self.hides = subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode == 0
        rules = tuple(parse_rules(SHIPPED_RULES.read_bytes(), "default.rules"))
        for name in ("master", *NODES):
            (home / name).mkdir()
            host = self.hosts[name] = Host(home / name)
            host.invitation = replace(host.invitation, node=name)
            host.welcome = replace(host.welcome, lease=lease, rules=rules, ticket=name.encode())
            host.options = ("master",) if name == "master" else ()
            if self.hides and name != "master":
                mount = f'mount -t tmpfs own {self.private} && exec "$@"'
                host.prefix = ("unshare", "-m", "sh", "-c", mount, "sh")
            host.agent = host.spawn_agent()
        self.master = self.hosts["master"]
        hub = self.master.greet().hub
        self.master.send(messages.Tickets({name: name.encode() for name in NODES}))
        for name in NODES:
            cable = self.cables[name] = Cable(hub.port)
            near = replace(hub, port=cable.port) if cables else hub
            self.hosts[name].welcome = replace(self.hosts[name].welcome, hub=near)
            self.hosts[name].greet()
        self.run("; ".join(f"$ghost --on {name} -- true" for name in NODES))

    def close(self) -> None:
        for host in self.hosts.values():
            if host.agent.poll() is not None:
                host.start()
            host.send(*(messages.Forget(job.run.permit.id) for job in self._jobs))
            host.close()
        for cable in self.cables.values():
            cable.close()

    def until(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, f"waited in vain; {self._jobs[-1].output=}"
            for host in self.hosts.values():
                host.renew()
            time.sleep(0.005)
        return found

    def begin(
        self,
        script: str,
        nodes: tuple[str, ...] = NODES,
        rerunnable: bool = False,
        stays: tuple[str, ...] = (),
        **launch: Any,
    ) -> Job:
        """Runs it in a new directory that has ./heavy. $ghost and $private are set."""
        attempt = AttemptId(len(self._jobs) + 1, 1, 1)
        directory = self.home / f"job{attempt.job}"
        subprocess.run(["cp", "-r", self._programs, directory], check=True)
        case = directory / "case.sh"
        case.write_text(script if script.startswith("#!") else f"#!/bin/bash\n{script}\n")
        case.chmod(0o755)
        variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": directory,
            "CASES": IDIOMS,
            "HEAVY_LOG": self.home / f"runs{attempt.job}",
            "TMPDIR": self.master.home / "scratch" / str(attempt) / "tmp",
            "ghost": self.master.directory / "bin/ghost",
            "private": self.private,
        }
        fields = {
            "program": b"./case.sh",
            "argv": (b"./case.sh",),
            "environment": tuple(os.fsencode(f"{k}={v}") for k, v in variables.items()),
            "directory": bytes(directory),
            "hooking": Hooking.MOVE,
            "rules": tuple(Rule(pattern, False, "the test") for pattern in stays),
        }
        permit = Permit(attempt, ME, tuple(Share(node, (0, 1)) for node in nodes), rerunnable)
        self._jobs.append(Job(self, self.master.begin("", permit, **fields | launch), directory))
        return self._jobs[-1]

    def run(self, script: str, **options: Any) -> Job:
        job = self.begin(script, **options)
        job.finish()
        return job
