"""The few packets that an agent itself exchanges with a ghost or a keeper (lib/channel.h).

Each is a letter and then fields that end in a NUL.
"""

import re
from collections.abc import Iterable, Mapping

from nodeagent.migrate.frames import Payload, Placement, Request
from nodeagent.protocol.attempt import AttemptId

SOCKET = "streams.sock"
MAX_PACKET = 132 << 10
ENDED = b"E"
GONE = b"G"
STOPPED = b"S"
FROM_KEEPER, IN_PLACE = b"D", b"H"

_GREETING = re.compile(
    rb"O(\d{1,18})\.(\d{1,18})\.(\d{1,18})\0([0-9a-f]{16})\0([^\0]{0,255})\0([01])\0"
    rb"([01])\0([01])\0(\d{1,20})\0(\d{1,20})\0"
    rb"((?:[^\0]*\0){4})?"
)


def parse_greeting(packet: bytes, uid: int) -> Request | None:
    match = _GREETING.fullmatch(packet)
    if not match:
        return None
    job, task, number, ghost, node, fresh, in_brood, retry, reads, writes, paths = match.groups()
    attempt = AttemptId(int(job), int(task), int(number))
    wanted = tuple(paths.split(b"\0")[:-1]) if paths else None
    names = ghost.decode(), node.decode(errors="replace")
    pipes = int(reads) % 2**63, int(writes) % 2**63
    flags = in_brood == b"1", retry == b"1"
    return Request(attempt, uid, *names, fresh == b"1", wanted, *flags, *pipes)


def placed(placement: Placement) -> bytes:
    elsewhere = int(placement.view_elsewhere)
    return _packet(b"P", placement.node, placement.slot, placement.patience, elsewhere)


def in_place(placement: Placement, cpus: Iterable[int], variables: Mapping[bytes, bytes]) -> bytes:
    head = _packet(IN_PLACE, placement.node, placement.slot, " ".join(map(str, cpus)))
    return head + b"".join(b"%s=%s\0" % entry for entry in variables.items())


def refusal(line: str, patience: float = 0) -> bytes:
    """The ghost tries again until it has waited for `patience`, and then fails with the line."""
    return _packet(b"R", patience, line)


def outage(packet: Payload) -> str:
    """The line of a refusal that tells the ghost to wait, if it is one."""
    if packet[:1] != b"R":
        return ""
    patience, _, line = bytes(packet[1:1000]).decode(errors="replace").partition("\0")
    return line.rstrip("\0") if patience.strip("0.") else ""


def _packet(letter: bytes, *fields: object) -> bytes:
    return letter + "".join(f"{field}\0" for field in fields).encode(errors="replace")
