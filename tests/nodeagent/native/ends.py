"""A real ghost or keeper, with a test in place of its agent and of its far end."""

import fcntl
import os
import re
import signal
import socket
import struct
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from msgspec.msgpack import encode

from nodeagent.directory import NATIVE
from nodeagent.moving.messages import Carry, RunThere
from nodeagent.process import record
from nodeagent.sockets import short_address

PACKET, MESSAGE = struct.Struct("=QQ"), struct.Struct("=HHIq")
LONGEST_PACKET = 132 << 10
_HEADER = (NATIVE.parent / "lib/stream/messages.h").read_text()
TYPES = re.findall(r"^ +MESSAGE_(\w+),", _HEADER, re.MULTILINE)


class Message(NamedTuple):
    type: int
    stream: int = 0
    value: int = 0
    data: bytes = b""

    def __bytes__(self):
        head = MESSAGE.pack(self.type, self.stream, len(self.data), self.value)
        return head + self.data + bytes(-len(self.data) % 8)


def messages_in(packet):
    """Each with its offset."""
    at = PACKET.size
    while at + MESSAGE.size <= len(packet):
        kind, stream, length, value = MESSAGE.unpack_from(packet, at)
        yield at, Message(kind, stream, value, bytes(packet[at + MESSAGE.size :][:length]))
        at += MESSAGE.size + length + -length % 8


class End:
    """`status` is set once its block has been left, and it has been killed if need be."""

    def __init__(self, pid):
        self.pid, self.connection, self.status = pid, None, None


@contextmanager
def spawned(argv, environment, descriptors, **options):
    with ExitStack() as held:
        actions = []
        for number, fd in descriptors.items():
            held.callback(os.close, copy := fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 20))
            actions.append((os.POSIX_SPAWN_DUP2, copy, number))
        program = NATIVE / argv[0]
        pid = os.posix_spawn(
            program, argv, environment, file_actions=actions, setsid=True, **options
        )
    end = End(pid)
    try:
        yield end
    finally:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        end.status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@contextmanager
def listening(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        with short_address(str(path)) as address:
            listener.bind(address)
        listener.listen()
        yield listener
    path.unlink()


@contextmanager
def ghost(folder, descriptors):
    """It stands for `cat`, and ends with a signal only if it has crashed or is killed."""
    argv = ["ghost", "--on", "node", "--signal-255", "--", "/bin/cat"]
    environment = {"BPSPOOL_ATTEMPT": "1.0.1", "BPSPOOL_AGENT": str(folder)}
    for name in ("traces/1", "scoreboards/1.0.1"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"")
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, listening(folder / "ghosts.sock") as listener, ExitStack() as held:
        listener.settimeout(60)
        with spawned(argv, environment, descriptors) as end:
            control = held.enter_context(listener.accept()[0])
            with theirs:
                socket.send_fds(control, [encode(RunThere("node", 0, 60))], [theirs.fileno()])
            ours.settimeout(60)
            end.connection = ours
            yield end


@contextmanager
def keeper(folder):
    owner = {"uid": os.getuid(), "gid": os.getgid()}
    order = {"owner": owner, "as_agent": True, "node": "node", "agent": bytes(folder / "agent")}
    with (
        listening(folder / "keeper.sock") as listener,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as ours,
        open(folder / "record", "w+b", 0) as written,
        open(os.devnull, "r+b") as null,
    ):
        written.write(bytes(record.SIZE) + encode(order))
        with short_address(str(folder / "keeper.sock")) as address:
            ours.connect(address)
        ours.send(encode(Carry()))
        ours.settimeout(60)
        descriptors = {0: null, 1: null, 2: null, record.DESCRIPTOR: written, 4: listener}
        with spawned(["keeper"], {}, descriptors, setsigmask=signal.valid_signals()) as end:
            end.connection = ours
            yield end
