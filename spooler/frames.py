"""The frames on the spooler's Unix socket. native/client/frames.h says the same in C.

A frame is its payload's length (4 bytes, little-endian), its kind (1 byte), and the payload.
"""

import struct
from enum import IntEnum

VERSION = 1
MAX_PAYLOAD = 32 << 20
HEADER = struct.Struct("<IB")
NUMBER = struct.Struct("<i")


class Kind(IntEnum):
    # From a client.
    CALL = 1  # NUL-ended strings: see daemon/call_header.py.
    QUERY = 2  # The version byte, then an Envelope in MessagePack.
    ANSWER = 3  # A number (minus an errno for a failure), then any data.
    INTERRUPT = 4  # A signal's number.
    # From the spooler.
    OUT = 16
    ERR = 17
    READ = 18  # A path, or nothing for standard input.
    WRITE = 19  # A path, a NUL, the content.
    CREATE = 20  # Likewise, for a file that must be new.
    REMOVE = 21
    STAT = 22
    RUN = 23  # The number of arguments, then NUL-ended strings: arguments, then any environment.
    BECOME = 24
    CATCH = 25
    EXIT = 26  # A status, or minus a signal.
    NOTICE = 27  # Like ERR, but not counted when a call is repeated.
    REPLY = 28  # One value that answers a QUERY, in MessagePack.
    READ_PART = 29  # A path, a NUL, an offset in decimal.
    GLOB = 30  # A pattern; answered with NUL-ended paths.
    CAPTURE = 31  # Like RUN, and answered with the program's output too.
    RUN_ONCE = 32  # Like RUN, but a repeated call gets the first one's status, whatever it asks.


def frame(kind: Kind, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(payload), kind) + payload
