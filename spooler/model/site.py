"""What an admin defines: queues, parallel environments, access lists and projects."""

from typing import Annotated

from msgspec import Meta, Struct

from spooler.model.job import Placement
from spooler.model.pilot import Prospect
from spooler.model.policy import Policy

Fields = tuple[tuple[str, str], ...]


class Queue(Struct, frozen=True, omit_defaults=True, tag=True):
    name: str
    aliases: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ("*",)  # Patterns.
    slots: int | None = None  # On each node; None for all that the node has.
    host_slots: tuple[tuple[str, int], ...] = ()  # Exceptions to `slots`.
    order: int = 0  # Lower is tried first.
    run_time: float = 0  # Limits, which are also the defaults; 0 for none.
    warning_time: float = 0
    memory_limit: int = 0
    environments: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # Access lists; none admits everyone.
    denied: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    denied_projects: tuple[str, ...] = ()
    prolog: str = ""
    epilog: str = ""
    rerunnable: bool = False
    notify_time: float = 60
    other_fields: Fields = ()  # Kept for `qconf -sq`.


class ParallelEnvironment(Struct, frozen=True, omit_defaults=True, tag=True):
    name: str
    slots: int = 999_999  # For all of its jobs together.
    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    start: str = ""
    stop: str = ""
    allocation: str | int = "$pe_slots"  # Or "$fill_up", "$round_robin", or slots on each node.
    control_slaves: bool = False
    job_is_first_task: bool = True
    urgency_slots: str | int = "min"
    accounting_summary: bool = False
    other_fields: Fields = ()


class AccessList(Struct, frozen=True, omit_defaults=True, tag=True):
    name: str
    entries: tuple[str, ...] = ()  # USER or @GROUP.
    other_fields: Fields = ()


class Project(Struct, frozen=True, omit_defaults=True, tag=True):
    name: str
    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    other_fields: Fields = ()


Definition = Queue | ParallelEnvironment | AccessList | Project


class PbsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    server: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{0,255}\Z")] = ""
    torque: bool = False


class Site(Struct, frozen=True):
    """The configuration files' definitions, with those of qconf laid over them."""

    master: str
    queues: dict[str, Queue] = {}
    environments: dict[str, ParallelEnvironment] = {}
    access_lists: dict[str, AccessList] = {}
    projects: dict[str, Project] = {}
    policy: Policy = Policy()
    managers: tuple[str, ...] = ()  # Besides root and the spooler's own user.
    group_ids: dict[str, int] = {}  # Of every group that a definition, the policy or a node names.
    placement: Placement = Placement.AUTO
    lease: float = 60
    script_timeout: float = 600  # For prologs, epilogs, and start and stop scripts.
    master_scripts: int = 4000  # With this many running, the master is full.
    jobs_per_user: int = 250_000
    pilots: tuple[Prospect, ...] = ()
    login_node: bool = False  # It has had a source of pilots.
    pbs: PbsSettings = PbsSettings()

    @property
    def pbs_server(self) -> str:
        return self.pbs.server or self.master


SECTIONS: dict[type[Definition], str] = {
    Queue: "queues",
    ParallelEnvironment: "environments",
    AccessList: "access_lists",
    Project: "projects",
}
