"""What a call has done, committed with the deed, so that repeating the call does not repeat it."""

from msgspec import Struct


class Receipt(Struct, omit_defaults=True):
    uid: int
    time: float
    jobs: list[int] = []  # Those that it submitted.
    answer: bytes = b""  # Its frames, if it ran to its end without waiting.
