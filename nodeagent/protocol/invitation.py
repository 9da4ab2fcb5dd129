"""The join file: all that an agent needs to reach its spooler. It is JSON, and a secret."""

from msgspec import Struct


class Invitation(Struct, frozen=True):
    version: int
    node: str
    endpoint: str  # tcp://ADDRESS:PORT; the hub listens on the same address.
    spooler_key: str  # CURVE keys, in Z85.
    public_key: str
    secret_key: str
