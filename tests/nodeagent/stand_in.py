"""A real agent in a process of its own, and just enough of a spooler to talk to it."""

import os
import pwd
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import psutil
import zmq

from nodeagent.protocol import messages, wire
from nodeagent.protocol.attempt import AttemptId, Launch, Permit, Share, User
from nodeagent.protocol.invitation import Invitation

M = TypeVar("M")
PATIENCE = 30
NODE = "node1"
ME = User(pwd.getpwuid(os.getuid()).pw_name, os.getuid(), os.getgid())
NOBODY = User("nobody", 65534, 65534, (65534, 4242))
ENVIRONMENT = (b"PATH=/usr/bin:/bin",)

AGENT = """
import logging, os, sys, msgspec
from pathlib import Path
from nodeagent import agent
from nodeagent.process import cgroup_files
from nodeagent.protocol.invitation import Invitation

def deny():
    raise PermissionError(13, "Permission denied")

invitation, directory, options = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
if "no-cgroups" in options:
    cgroup_files.own_cgroups = deny
logging.basicConfig(level=logging.INFO)
master = directory / "real.sock" if "master" in options else None
try:
    invitation = msgspec.json.decode(invitation, type=Invitation)
    agent.serve(invitation, directory, 4, Path("/bin/true"), master)
except agent.AgentError as error:
    sys.exit(str(error))
"""


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return found


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class StandIn:
    def __init__(self, home: Path) -> None:
        self.home, self.directory = home, home / "agent"
        self.options: tuple[str, ...] = ()
        self.environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        self.welcome = messages.Welcome(60, "master", (), ("sge/bin/qsub",), b"ticket", None)
        self.renews = True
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

        until(bound)

    def spawn_agent(self, **popen: Any) -> subprocess.Popen[bytes]:
        invitation = msgspec.json.encode(self.invitation)
        argv = [sys.executable, "-c", AGENT, invitation, self.directory, *self.options]
        return subprocess.Popen(argv, env=self.environment, stdin=subprocess.DEVNULL, **popen)

    def start(self, *options: str, **popen: Any) -> messages.Hello:
        self.options = options or self.options
        self.agent = self.spawn_agent(**popen)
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
            until(lambda: self.agent.poll() is not None or not self.records())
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
                if isinstance(message, messages.Heartbeat) and self.renews:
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
        until(lambda: len(self.output(run).split()) >= count)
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


def read_until(fd: int, text: bytes) -> bytes:
    seen = b""
    while text not in seen:
        assert select.select([fd], [], [], PATIENCE)[0], seen
        seen += (more := os.read(fd, 4096))
        assert more, seen
    return seen
