"""Messages as bytes: a ZeroMQ frame is one version byte and a MessagePack list of messages.

An agent of another version is refused. Only two things must read the same in every version, so that
an upgrade can end an old agent's tasks: the attempts in a Hello's `holdings`, and Forget.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import Forget, FromAgent, Message, ToAgent

VERSION = 2
OLDEST_JOIN_FILE = 1  # Its fields have not changed since.
MAX_FRAME = 64 << 20
_BATCH_BYTES = 1 << 20
_NAMED_TASKS = 20

M = TypeVar("M")
_encoder = msgspec.msgpack.Encoder()
_from_agent = msgspec.msgpack.Decoder(list[FromAgent])
_to_agent = msgspec.msgpack.Decoder(list[ToAgent])


class WireError(Exception):
    pass


class _OldHolding(msgspec.Struct):
    attempt: AttemptId


class _AnyMessage(msgspec.Struct):
    holdings: list[_OldHolding] | None = None


def holdings_in(frame: bytes) -> list[AttemptId] | None:
    """What the Hello in a frame of any version lists, or None if it has no Hello."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        for message in msgspec.msgpack.decode(frame[1:], type=list[_AnyMessage]):
            if message.holdings is not None:
                return [holding.attempt for holding in message.holdings]
    return None


def encode_forget(attempts: Iterable[AttemptId], version: int) -> bytes:
    return bytes([version]) + _encoder.encode([Forget(attempt) for attempt in attempts])


def name_some(tasks: Iterable[str]) -> str:
    """For a line about an older version's tasks, each given as JOB or JOB.TASK."""
    names = sorted(set(tasks), key=lambda name: [int(part) for part in name.split(".")])
    more = len(names) - _NAMED_TASKS
    return ", ".join(names[:_NAMED_TASKS]) + (f" and {more} more" if more > 0 else "")


def encode(messages: Iterable[Message]) -> Iterator[bytes]:
    """Packs the messages, in order, into frames of about a megabyte."""
    batch: list[msgspec.Raw] = []
    size = 0
    for message in messages:
        batch.append(msgspec.Raw(_encoder.encode(message)))
        size += len(batch[-1])
        if size >= _BATCH_BYTES:
            yield bytes([VERSION]) + _encoder.encode(batch)
            batch, size = [], 0
    if batch:
        yield bytes([VERSION]) + _encoder.encode(batch)


def decode_from_agent(frame: bytes) -> list[FromAgent]:
    return _decode(frame, _from_agent)


def decode_to_agent(frame: bytes) -> list[ToAgent]:
    return _decode(frame, _to_agent)


def _decode(frame: bytes, decoder: msgspec.msgpack.Decoder[list[M]]) -> list[M]:
    if not frame or frame[0] != VERSION:
        theirs = frame[0] if frame else "none"
        raise WireError(f"the peer speaks protocol {theirs}, not {VERSION}; upgrade the older side")
    try:
        return decoder.decode(memoryview(frame)[1:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(f"a damaged message: {error}") from None
