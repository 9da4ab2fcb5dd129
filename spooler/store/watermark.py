"""A small file beside the store that says how far the store has come. No backup holds it."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

SIZE = 256  # It is overwritten in place, which a full disk allows.
IDS_AT_ONCE = 1000


class Watermark(Struct, frozen=True):
    cluster: str
    generation: int
    highest_job: int  # No id above it has been given out. It rises by IDS_AT_ONCE.
    commits: int  # The store has had at least so many.
    last_note: int


def path_beside(store: Path) -> Path:
    return store.with_name("watermark")


def read(store: Path) -> Watermark | None:
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(path_beside(store).read_bytes(), type=Watermark)
    return None


def open_beside(store: Path) -> int:
    return os.open(path_beside(store), os.O_WRONLY | os.O_CREAT, 0o600)


def write(descriptor: int, mark: Watermark) -> None:
    os.pwrite(descriptor, msgspec.json.encode(mark).ljust(SIZE), 0)
