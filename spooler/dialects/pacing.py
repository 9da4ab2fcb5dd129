"""Cuts long work into slices, between which the spooler serves other callers."""

from collections.abc import AsyncIterator, Iterable
from itertools import islice
from typing import TypeVar

from spooler.dialects.call import Call

T = TypeVar("T")
LINES = 2500  # A few milliseconds' worth of plain rows.
ROWS = 100  # The same of rows that take some working out,
PARAGRAPHS = 25  # and of whole records or ads.


async def slices(call: Call, things: Iterable[T], size: int) -> AsyncIterator[list[T]]:
    rest = iter(things)
    while part := list(islice(rest, size)):
        yield part
        if len(part) == size:
            await call.flush()


async def write(call: Call, texts: Iterable[str], size: int) -> None:
    async for part in slices(call, texts, size):
        call.out("".join(part))
