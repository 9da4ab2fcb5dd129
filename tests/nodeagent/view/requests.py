"""The view's requests as bytes, with their names taken from view_protocol.h."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

_HEADER = Path(__file__).parents[3] / "nodeagent/native/lib/view/view_protocol.h"
TYPES = re.findall(r"^    REQUEST_(\w+),", _HEADER.read_text(), re.MULTILINE)[:-1]
HEAD = struct.Struct("=2I6Q4I")
FRAME = struct.Struct("=3Q")  # As in transport.h.


class Request(NamedTuple):
    type: int
    id: int = 0
    node: int = 0
    handle: int = 0
    other: int = 0
    offset: int = 0
    size: int = 0
    flags: int = 0
    mode: int = 0
    umask: int = 0
    data: bytes = b""

    def __bytes__(self):
        return HEAD.pack(HEAD.size + len(self.data), *self[:-1], 0) + self.data


def framed(piece, position=0, acknowledged=0):
    return FRAME.pack(position, len(piece), acknowledged) + piece


def unframed(frames):
    pieces, at = [], 0
    while at + FRAME.size <= len(frames):
        start = at + FRAME.size
        at = start + FRAME.unpack_from(frames, at)[1]
        pieces.append(frames[start:at])
    return b"".join(pieces)


def parse(frames):
    stream, at = unframed(frames), 0
    while at + HEAD.size <= len(stream):
        length, *fields, _ = HEAD.unpack_from(stream, at)
        yield Request(*fields, stream[at + HEAD.size : at + length])
        at += length
