"""Pilots, which are agents that run as another scheduler's jobs, and the sources that give them."""

from enum import StrEnum
from math import inf
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from nodeagent.protocol.messages import Machine

MOST_PILOTS = 1000  # Of one source.


class SiteAccess(Struct, frozen=True):
    """How to run a site's commands as its user would."""

    programs: dict[str, bytes]  # Paths, by the command's name.
    environment: dict[bytes, bytes]
    directory: bytes


class PilotOptions(Struct, frozen=True):
    """What the user gave to `bpspool pilot add`."""

    scheduler: str
    options: tuple[str, ...]
    most: Annotated[int, Meta(ge=1, le=MOST_PILOTS)]
    idle: Annotated[float, Meta(ge=1, le=1e15)]


class Bounds(NamedTuple):
    """The most that the options can give a pilot; None where only the site knows."""

    slots: int | None = None
    memory: int | None = None
    gpus: int | None = None
    lifetime: float = inf


class PilotStage(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"  # The site runs it, and its agent has yet to join.
    UP = "up"
    LEAVING = "leaving"  # It is kept until the site no longer has it.


class Pilot(Struct, omit_defaults=True):
    node: str
    submitted: float
    since: float  # When its stage began.
    stage: PilotStage = PilotStage.QUEUED
    job: str = ""  # The site's id; empty until the site has given one.
    host: str = ""
    remark: str = ""  # The site's, such as why it waits.
    wanted: float = 0  # When it last ran a task, or one waited for it.
    used: bool = False
    proven: bool = False  # It has seen a task through, or has run tasks for a while.
    cancel_at: float = 0  # When the site is next told to end it, once it is leaving.


class SourceRecord(Struct, omit_defaults=True, rename={"settings": "terms"}):
    name: str
    settings: PilotOptions
    access: SiteAccess
    serial: int = 0
    pilots: list[Pilot] = []
    machines: tuple[Machine, ...] = ()  # The last few kinds that its pilots turned out to be.
    lifetime: float = 0  # The longest time limit that one has had; 0 before the first.
    failures: int = 0  # In a row.
    failed_at: float = 0
    complaint: str = ""  # About the last failure, in the site's words where there are any.
    objection: str = ""  # The site's to its options, until a pilot has started all the same.
    removed: bool = False  # It is kept until its pilots have gone.


class SiteJob(Struct, frozen=True):
    """One job in the site's listing."""

    job: str
    name: str
    running: bool = False
    over: bool = False  # It has ended, and is only remembered.
    stuck: bool = False  # It will stay in the queue, and never start.
    time_limit: float = inf
    time_left: float = inf
    host: str = ""
    remark: str = ""


class PilotOffer(Struct, frozen=True):
    """The nodes that a source could give, as far as is known."""

    source: str
    uid: int
    count: int
    machines: tuple[Machine, ...]
    lifetime: float
    sized: bool = True  # False while the number of slots is only a bound.
