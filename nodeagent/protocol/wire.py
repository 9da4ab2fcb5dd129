"""Messages as bytes: a ZeroMQ frame is one version byte and a MessagePack list of messages."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from nodeagent.protocol.messages import FromAgent, Message, ToAgent

VERSION = 1
MAX_FRAME = 64 << 20
_BATCH_BYTES = 1 << 20

M = TypeVar("M")
_encoder = msgspec.msgpack.Encoder()
_from_agent = msgspec.msgpack.Decoder(list[FromAgent])
_to_agent = msgspec.msgpack.Decoder(list[ToAgent])


class WireError(Exception):
    pass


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
