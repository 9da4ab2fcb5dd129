"""What agents say to each other about ghosts and keepers; docs/streams.md tells the whole story.

A circuit is one connection of a ghost to its keeper. Its ends have numbers that differ in the
lowest bit, and the ghost's is even. Circuits come and go; the ghost and the keeper remember.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Protocol

import msgspec
from msgspec import Meta, Struct

from nodeagent.protocol.attempt import AttemptId, Permit

Payload = bytes | memoryview
GhostName = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Kind(IntEnum):
    JOIN = 1  # Join: a node's first frame. The hub answers with a PING.
    PING = 2
    OPEN = 3  # Request: from the ghost's agent.
    HOST = 4  # Visit: from the hub to the keeper's agent.
    PLACED = 5  # Placement: from the hub to the ghost's agent.
    DATA = 6  # One packet for the ghost or the keeper, which agents do not read.
    CLOSE = 7  # The circuit is broken. The ghost will open another.
    ENDED = 8  # The program has ended, but its descendants keep the circuit.
    GONE = 9  # The ghost has exited.
    MISSED = 10  # Inquiry: a keeper has had no circuit for a while.
    DEPARTED = 11  # Inquiry: its ghost is no more.
    SURVEY = 12  # Survey: what the master has mounted, from which a node plans its views.
    FOREIGN = 13  # The answer to that, from a node of another architecture.
    VIEWLESS = 14  # The answer from one that cannot make views.


class Join(Struct, frozen=True, array_like=True):
    node: str
    ticket: bytes


class Request(Struct, frozen=True, array_like=True):
    attempt: AttemptId
    uid: int
    ghost: GhostName
    node: str  # Empty to let the hub choose.
    fresh: bool  # The ghost has never heard from a keeper, so one may be started.
    wanted: tuple[bytes, ...] | None = None  # Of `ghost --on`: the paths for its view.
    in_brood: bool = False  # A child of a moved program, which keeps to its node while it can.
    needs_view: bool = False  # A node without one has refused it.
    reads: int = 0  # The inodes of its stdin and stdout, if they are pipes.
    writes: int = 0


class Visit(Struct, frozen=True, array_like=True):
    permit: Permit
    origin: str
    ghost: GhostName
    fresh: bool
    wanted: tuple[bytes, ...] | None = None


class Placement(Struct, frozen=True, array_like=True):
    node: str
    slot: int
    patience: float  # Seconds for which the ghost outlasts a broken circuit.
    in_place: Permit | None  # Set if the node is the ghost's own, so that it needs no keeper.
    view_elsewhere: bool = False  # If the node refuses, the ghost should ask for one with a view.


class Inquiry(Struct, frozen=True, array_like=True):
    attempt: AttemptId
    ghost: GhostName
    origin: str
    target: str


class Peer(Protocol):
    """The hub as an agent sees it, or an agent as the hub sees it."""

    def send(self, kind: Kind, circuit: int, payload: Payload = b"") -> None: ...

    def hold(self, circuit: int, resume: Callable[[], None]) -> bool:
        """Whether the circuit's sender must pause. If so, `resume` is called later."""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.decode
