"""Sizes, durations and names, as people write them and as it is safe to show them."""

import re

from spooler.model.refusal import Refusal

_SIZE = re.compile(r"(\d{1,19}(?:\.\d*)?|\.\d+)\s?([kmgtp]?)(?:i?b)?", re.IGNORECASE | re.ASCII)
_CLOCK = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,10}(?:\.\d*)?)", re.ASCII)
_SPAN = re.compile(r"(\d{1,9}(?:\.\d*)?)\s?([smhd])", re.IGNORECASE | re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PREFIXES = " KMGTP"


def printable(text: str | bytes) -> str:
    """Control characters and bytes that are not UTF-8 each become a question mark."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


def parse_size(text: str) -> int:
    """Bytes, from "512M" or "4 GB"; each prefix is 1,024 times the last."""
    if match := _SIZE.fullmatch(text.strip()):
        size = float(match[1]) * 1024 ** _PREFIXES.index(match[2].upper() or " ")
        if size < 2**62:
            return int(size)
    raise Refusal(f'"{printable(text)}" is not a size; write one such as 512M or 4G')


def parse_duration(text: str) -> float:
    """Seconds, from "90", "1:30:00" or "2h"."""
    if clock := _CLOCK.fullmatch(text.strip()):
        return int(clock[1] or 0) * 3600 + int(clock[2] or 0) * 60 + float(clock[3])
    if span := _SPAN.fullmatch(text.strip()):
        return float(span[1]) * _SECONDS[span[2].lower()]
    raise Refusal(f'"{printable(text)}" is not a time; write one such as 90, 1:30:00 or 2h')


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    return f"{size / 1024**power:.1f}{_PREFIXES[power]}".strip()
