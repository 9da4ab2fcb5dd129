"""The spooler's end of the protocol, by hand, for a real agent.

It serves the tests that need what no spooler sends on demand: a repeated or reordered message, or a
lease left to lapse. What a user can bring about is tested on a Cluster.
"""

import os
import pwd
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import zmq

from nodeagent.protocol import messages, wire
from nodeagent.protocol.attempt import AttemptId, Launch, Permit, Share, User
from nodeagent.protocol.invitation import Invitation
from spooler.provision.agent_command import agent_command
from tests.cluster import eventually, without_cgroups

M = TypeVar("M")
PATIENCE = 30
NODE = "node1"
ME = User(pwd.getpwuid(os.getuid()).pw_name, os.getuid(), os.getgid())
NOBODY = User("nobody", 65534, 65534, (65534, 4242))
ENVIRONMENT = (b"PATH=/usr/bin:/bin",)


class StandIn:
    def __init__(self, home: Path) -> None:
        self.home, self.directory = home, home / "agent"
        self.options: tuple[str, ...] = ()
        self.welcome = messages.Welcome(60, "master", (), ("sge/bin/qsub",), b"ticket", None)
        self.inbox: list[Any] = []
        self.agent: subprocess.Popen[bytes] | None = None
        self._jobs = 0
        self.context = zmq.Context()
        self._keys = zmq.curve_keypair()
        self._peer = b""
        self.listen("tcp://127.0.0.1:*")
        endpoint = self.socket.last_endpoint.decode()
        keys = (key.decode() for key in (self._keys[0], *zmq.curve_keypair()))
        self.invitation = Invitation(wire.VERSION, NODE, endpoint, *keys)

    def listen(self, endpoint: str) -> None:
        self.socket = self.context.socket(zmq.ROUTER)
        self.socket.linger = 0
        self.socket.curve_server, self.socket.curve_secretkey = True, self._keys[1]

        def bound() -> bool:
            try:
                return bool(self.socket.bind(endpoint))
            except zmq.ZMQError:  # A closed socket gives its port up a moment later.
                return False

        eventually(bound)

    def start(self, *options: str, **popen: Any) -> messages.Hello:
        """The options are "master" and "no-cgroups". They hold for later starts too."""
        self.options = options or self.options
        self.directory.mkdir(exist_ok=True)
        argv, descriptor = agent_command(self.invitation, self.directory, slots=4)
        if "master" in self.options:
            argv.append(f"--spooler-socket={self.directory / 'real.sock'}")
        wrapper = without_cgroups() if "no-cgroups" in self.options else ()
        popen["pass_fds"] = (descriptor, *popen.get("pass_fds", ()))
        self.agent = subprocess.Popen([*wrapper, *argv], stdin=subprocess.DEVNULL, **popen)
        os.close(descriptor)
        return self.greet()

    def greet(self) -> messages.Hello:
        self.hello = self.expect(messages.Hello)
        self.inbox.clear()
        self.send(self.welcome)
        self.expect(messages.Heartbeat)
        return self.hello

    def kill_agent(self) -> None:
        self.agent.kill()
        self.agent.wait()

    def close(self) -> None:
        if self.agent and self.agent.poll() is None:
            self.send(*(messages.Forget(AttemptId(job + 1, 1, 1)) for job in range(self._jobs)))
            eventually(lambda: self.agent.poll() is not None or not self.records())
            self.agent.terminate()
            self.agent.wait()
        self.context.destroy()

    def records(self) -> list[str]:
        return [name for name in os.listdir(self.directory / "records") if "," in name]

    def send(self, *batch: messages.Message) -> None:
        for frame in wire.encode(batch):
            self.socket.send_multipart([self._peer, frame])

    def expect(self, kind: type[M], wanted: Callable[[M], bool] = lambda _: True) -> M:
        deadline = time.monotonic() + PATIENCE
        while True:
            for message in self.inbox:
                if isinstance(message, kind) and wanted(message):
                    self.inbox.remove(message)
                    return message
            left = max(deadline - time.monotonic(), 0)
            assert self.socket.poll(left * 1000), f"no {kind.__name__} after {self.inbox[-3:]}"
            self._peer, frame = self.socket.recv_multipart()
            for message in wire.decode_from_agent(frame):
                self.inbox.append(message)
                if isinstance(message, messages.Heartbeat):
                    self.send(messages.Renewed(message.sent))

    def settle(self) -> None:
        """Returns once the agent has acted on all that was sent."""
        probe = AttemptId(0, 0, time.monotonic_ns())
        self.send(messages.Sweep(probe, 0))
        self.expect(messages.Swept, lambda swept: swept.attempt == probe)

    def permit(self, owner: User = ME, rerunnable: bool = False, **share: Any) -> Permit:
        self._jobs += 1
        shares = (Share(**{"node": NODE, "slots": (0,), **share}),)
        return Permit(AttemptId(self._jobs, 1, 1), owner, shares, rerunnable)

    def step(
        self,
        script: str,
        permit: Permit | None = None,
        step: int = 0,
        sweeps: bool = True,
        last: bool = True,
        **launch: Any,
    ) -> messages.Run:
        permit = permit or self.permit()
        fields = {
            "program": b"sh",
            "argv": (b"sh", b"-c", script.encode()),
            "environment": ENVIRONMENT,
            "directory": bytes(self.home),
            "scratch": bytes(self.home / "scratch" / str(permit.id)),
            "stdout": bytes(self.home / f"out.{permit.id}"),
        }
        return messages.Run(permit, step, Launch(**fields | launch), sweeps, last)

    def begin(self, script: str, *arguments: Any, **launch: Any) -> messages.Run:
        run = self.step(script, *arguments, **launch)
        self.send(run)
        return run

    def end_of(self, run: messages.Run) -> messages.StepEnded:
        key = (run.permit.id, run.step)
        return self.expect(messages.StepEnded, lambda ended: (ended.attempt, ended.step) == key)

    def output(self, run: messages.Run) -> str:
        path = Path(os.fsdecode(run.launch.stdout))
        return path.read_text() if path.exists() else ""

    def finish(self, script: str, *arguments: Any, **launch: Any) -> tuple[Any, str]:
        run = self.begin(script, *arguments, **launch)
        return self.end_of(run).ending, self.output(run)

    def pids(self, run: messages.Run, count: int = 1) -> list[int]:
        """The numbers that the script prints, once there are enough."""
        eventually(lambda: len(self.output(run).split()) >= count)
        return [int(word) for word in self.output(run).split()[:count]]

    def gate(self) -> tuple[str, Callable[[], None]]:
        """A command that waits, and the call that lets it go on."""
        path = self.home / f"gate{time.monotonic_ns()}"
        os.mkfifo(path)
        path.chmod(0o666)
        return f"read line <{path}", lambda: path.write_text("\n")

    def command(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE)
        connection.connect(str(self.directory / "spooler.sock"))
        return connection
