"""Runs one command on several nodes, gives each the same input, and formats what they print.

The client becomes `python -I -S fan_out.py PLAN [FEEDER...] COMMAND...`, with the user's rights.
So this file imports only the standard library. It exits with the highest status, 255 for a signal.
"""

import json
import os
import resource
import selectors
import signal
import sys
import threading
from contextlib import suppress
from typing import IO, TypedDict

CHUNK = 1 << 16
LONGEST_LINE = 1 << 20
KILLED = 255
RELAYED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)

Target = tuple[str, list[str]]  # A node's number, and the words that go before the command.


class Plan(TypedDict, total=False):
    name: str  # For messages.
    targets: list[Target]
    feeder: int  # How many words make the program whose output is the input, in place of ours.
    directory: str
    no_input: bool
    lines: bool  # Pass on only whole lines.
    longest_line: int
    prefix: bool
    sequential: bool
    divider: bool


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            await_ready(descriptor, selectors.EVENT_WRITE)


def await_ready(descriptor: int, event: int) -> None:
    with selectors.PollSelector() as selector:
        selector.register(descriptor, event)
        selector.select()


class NodeOutput:
    """One stream of one node. Until it is that node's turn, it collects in a file."""

    def __init__(self, plan: Plan, number: str, descriptor: int) -> None:
        self.open = True
        self._descriptor = descriptor
        self._prefix = f"{number}: ".encode() if plan.get("prefix") else b""
        self._longest = plan.get("longest_line", LONGEST_LINE) if plan.get("lines") else 0
        self._ends_lines = bool(plan.get("prefix") or plan.get("divider"))
        self._waits = bool(plan.get("sequential"))
        self._spool: IO[bytes] | None = None
        self._partial = b""
        self._in_line = False

    def take(self, data: bytes) -> None:
        data = self._partial + data
        whole = data.rfind(b"\n") + 1
        whole = whole if len(data) - whole < self._longest else len(data)
        self._partial = data[whole:]
        self._pass_on(data[:whole])

    def close(self) -> None:
        self._pass_on(self._partial)
        if self._in_line and self._ends_lines:
            self._pass_on(b"\n")
        self.open = False

    def take_turn(self) -> None:
        self._waits = False
        if self._spool:
            with self._spool as spool:
                spool.seek(0)
                while data := spool.read(CHUNK):
                    write_all(self._descriptor, data)

    def _pass_on(self, data: bytes) -> None:
        if not data:
            return
        lead = b"" if self._in_line else self._prefix
        self._in_line = not data.endswith(b"\n")
        data = lead + data[:-1].replace(b"\n", b"\n" + self._prefix) + data[-1:]
        if self._waits:
            self._spool = self._spool or temporary_file()
            self._spool.write(data)
        else:
            write_all(self._descriptor, data)


def temporary_file() -> IO[bytes]:
    import tempfile  # It takes longer to load than a command takes to run.

    return tempfile.TemporaryFile()


class FanOut:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._running: list[int] = []
        self._inputs: list[int] = []
        self._selector = selectors.DefaultSelector()
        self._turns: list[tuple[str, list[NodeOutput]]] = []
        with open("/proc/self/environ", "rb") as original:  # Python may have added LC_CTYPE.
            entries = (entry.partition(b"=") for entry in original.read().split(b"\0"))
            self._environment = {name: value for name, equals, value in entries if name and equals}

    def run(self, feeder: list[str], command: list[str]) -> int:
        for relayed in RELAYED:
            if signal.getsignal(relayed) != signal.SIG_IGN:
                signal.signal(relayed, lambda received, _: self.signal_all(received))
        source = 0
        if feeder:
            source, theirs = os.pipe()
            self._spawn(feeder, {0: os.open(os.devnull, os.O_RDONLY), 1: theirs})
        for number, words in self._plan["targets"]:
            self._start(number, words + command)
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In the background a terminal gives EIO.
        threading.Thread(target=self._share_input, args=(source,), daemon=True).start()
        self._relay_output()
        return self._highest_status()

    def signal_all(self, number: int) -> None:
        for pid in self._running:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _start(self, number: str, argv: list[str]) -> None:
        if self._plan.get("no_input"):
            theirs = {0: os.open(os.devnull, os.O_RDONLY)}
        else:
            reader, writer = os.pipe()
            theirs = {0: reader}
            self._inputs.append(writer)
        if self._plan.get("lines") or self._plan.get("sequential"):
            outputs = [NodeOutput(self._plan, number, descriptor) for descriptor in (1, 2)]
            for descriptor, output in enumerate(outputs, 1):
                reader, theirs[descriptor] = os.pipe()
                self._selector.register(reader, selectors.EVENT_READ, output)
            self._turns.append((number, outputs))
        self._spawn(argv, theirs)

    def _spawn(self, argv: list[str], descriptors: dict[int, int]) -> None:
        moves = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in descriptors.items()]
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        self._running.append(
            os.posix_spawn(argv[0], argv, self._environment, file_actions=moves, setsigdef=defaults)
        )
        for descriptor in descriptors.values():
            os.close(descriptor)

    def _share_input(self, source: int) -> None:
        """The slowest reader sets the pace, which bounds the memory."""
        while self._inputs and (data := _read(source)):
            for descriptor in list(self._inputs):
                try:
                    write_all(descriptor, data)
                except BrokenPipeError:
                    self._inputs.remove(descriptor)
                    os.close(descriptor)
        for descriptor in (*self._inputs, source):
            os.close(descriptor)

    def _relay_output(self) -> None:
        for number, outputs in self._turns:
            if self._plan.get("divider"):
                write_all(1, f"{number:<3} {'-' * 68}\n".encode())
            for output in outputs:
                output.take_turn()
            while any(output.open for output in outputs):
                for key, _ in self._selector.select():
                    if data := os.read(key.fd, CHUNK):
                        key.data.take(data)
                    else:
                        self._selector.unregister(key.fd)
                        key.data.close()

    def _highest_status(self) -> int:
        highest = 0
        while self._running:
            status = os.waitstatus_to_exitcode(os.waitpid(self._running[-1], 0)[1])
            self._running.pop()
            highest = max(highest, KILLED if status < 0 else status)
        return highest


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, CHUNK)
        except BlockingIOError:
            await_ready(descriptor, selectors.EVENT_READ)
        except OSError:
            return b""


def _make_room(targets: int) -> None:
    """Fills closed standard descriptors, so that no pipe gets their numbers, and allows enough."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, 5 * targets + 64), hard), hard))


def main() -> int:
    plan: Plan = json.loads(sys.argv[1])
    words, feeder = sys.argv[2:], plan.get("feeder", 0)
    _make_room(len(plan["targets"]))
    fan_out = FanOut(plan)
    try:
        if "directory" in plan:
            os.chdir(plan["directory"])
        return fan_out.run(words[:feeder], words[feeder:])
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(f"{plan['name']}: {error}", file=sys.stderr)
        fan_out.signal_all(signal.SIGKILL)
        return KILLED


if __name__ == "__main__":
    sys.exit(main())
