"""Sizes and names, as people write them and as it is safe to show them."""

import os
import re

from nodeagent.protocol.text import printable
from spooler.model.refusal import Refusal

_SIZE = re.compile(r"(\d{1,19}(?:\.\d*)?|\.\d+)\s?([kmgtp]?)(?:i?b)?", re.IGNORECASE | re.ASCII)
_PREFIXES = " KMGTP"


def printable_lines(text: str | bytes) -> str:
    """As `printable`, but newlines and tabs stay."""
    return "".join(
        piece if piece in ("\n", "\t") else printable(piece)
        for piece in re.split(r"([\n\t])", os.fsdecode(text))
    )


def parse_size(text: str) -> int:
    """Bytes, from "512M" or "4 GB"; each prefix is 1,024 times the last."""
    if match := _SIZE.fullmatch(text.strip()):
        size = float(match[1]) * 1024 ** _PREFIXES.index(match[2].upper() or " ")
        if size < 2**62:
            return int(size)
    raise Refusal(f'"{printable(text)}" is not a size; write one such as 512M or 4G')


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    return f"{size / 1024**power:.1f}{_PREFIXES[power]}".strip()
