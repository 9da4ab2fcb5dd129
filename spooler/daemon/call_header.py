"""Who is calling, and the first frame that they send."""

import os
import re
from dataclasses import dataclass, field

import msgspec

from spooler import frames
from spooler.dialects.registry import QSUB_DIALECTS
from spooler.frames import Kind
from spooler.model.refusal import Refusal
from spooler.model.requests import AnyRequest, Envelope

_ENVELOPE = msgspec.msgpack.Decoder(Envelope)


@dataclass(frozen=True, slots=True)
class Peer:
    """From the kernel: the master's, or that of a node whose agent vouches for the user."""

    uid: int
    gid: int
    host: str
    trusted: bool = True  # A manager is one on this host.
    only_looks: bool = False  # They get no more than any user's listings.


@dataclass(frozen=True, slots=True)
class CallHeader:
    id: bytes
    repeated: bool
    attempt: str
    request: AnyRequest | None = None  # From Python. The rest is from the C client.
    command: str = "bpspool"
    dialect: str = QSUB_DIALECTS[0]
    arguments: list[str] = field(default_factory=list)
    directory: bytes = b""
    environment: dict[bytes, bytes] = field(default_factory=dict)
    umask: int = 0o022
    terminal: bool = False


def read_header(kind: int, payload: bytes) -> CallHeader:
    if kind not in (Kind.CALL, Kind.QUERY) or payload[:1] != bytes([frames.VERSION]):
        raise Refusal(
            f"the spooler speaks protocol {frames.VERSION}; use the commands of its release"
        )
    try:
        return _call(payload[1:]) if kind == Kind.CALL else _query(payload[1:])
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Refusal(
            f"the request is damaged{_place(error)}; use the commands of the spooler's release"
        ) from None


def _place(error: Exception) -> str:
    found = re.search(r"at `\$\.?(.*)`$", str(error))
    return f" at {found[1][:100]}" if found else ""


def _query(payload: bytes) -> CallHeader:
    envelope = _ENVELOPE.decode(payload)
    return CallHeader(envelope.id[:32], envelope.repeated, envelope.attempt, envelope.request)


def _call(payload: bytes) -> CallHeader:
    """The link by which the client was started names the command, and its folder the dialect."""
    request, repeated, umask, terminal, directory, link, count, *rest = payload.split(b"\0")[:-1]
    folder, command = os.path.split(os.fsdecode(link))
    dialect = os.path.basename(folder)
    entries = (entry.partition(b"=") for entry in rest[int(count) :])
    environment = {name: value for name, equals, value in entries if equals}
    return CallHeader(
        id=request[:32],
        repeated=repeated == b"1",
        attempt=os.fsdecode(environment.get(b"BPSPOOL_ATTEMPT", b"")),
        command=command,
        dialect=dialect if dialect in QSUB_DIALECTS else QSUB_DIALECTS[0],
        arguments=[os.fsdecode(argument) for argument in rest[: int(count)]],
        directory=directory,
        environment=environment,
        umask=int(umask) & 0o777,
        terminal=terminal == b"1",
    )
