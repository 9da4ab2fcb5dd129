"""What an admin defines: queues, parallel environments, access lists, projects and host groups."""

from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated

from msgspec import Meta, Struct

from spooler.model.description import Value
from spooler.model.job import Placement
from spooler.model.pilot import PilotOffer
from spooler.model.policy import Policy
from spooler.model.resources import (
    GLOBAL,
    MEMORY_NAMES,
    ExecutionHost,
    Fields,
    QuotaSet,
    Requests,
    Resource,
)

ALL_HOSTS = "@allhosts"  # It has every node, until an admin gives it a list.
LOGIN_SHELLS = ("bash", "csh", "ksh", "tcsh", "zsh")
_UNDESCRIBED = ExecutionHost("")


class ShellStartMode(StrEnum):
    """How a Grid Engine job's script is started."""

    UNIX = "unix_behavior"
    POSIX = "posix_compliant"
    STDIN = "script_from_stdin"


class Override(Struct, frozen=True):
    """The value that one attribute of a queue has on a host or a host group."""

    hosts: str
    attribute: str
    value: "Queue"  # Only that attribute of it counts.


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
    elastic: bool = False  # Its jobs of one slot are, as if from `bpspool run`.
    notify_time: float = 60
    other_fields: Fields = ()  # Kept for `qconf -sq`.
    shell: str = "/bin/sh"
    shell_start_mode: ShellStartMode = ShellStartMode.UNIX
    values: Fields = ()  # Of resources, on each of its nodes.
    overrides: tuple[Override, ...] = ()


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


class HostGroup(Struct, frozen=True, omit_defaults=True, tag=True):
    name: str  # It starts with "@".
    hosts: tuple[str, ...] = ()  # Patterns, and other groups.
    other_fields: Fields = ()


Definition = (
    Queue
    | ParallelEnvironment
    | AccessList
    | Project
    | HostGroup
    | ExecutionHost
    | Resource
    | QuotaSet
)


class NodeScripts(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[nodes]` table: what each node's agent runs, as its own user."""

    prolog: str = ""
    epilog: str = ""
    health_check: str = ""
    health_interval: Annotated[float, Meta(ge=0.1, le=1e9)] = 300


class PbsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    server: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{0,255}\Z")] = ""
    torque: bool = False


class SlurmSettings(Struct, frozen=True, forbid_unknown_fields=True):
    default_partition: str = ""
    map_unknown_partitions: bool = False


class Site(Struct, frozen=True, dict=True):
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
    keep_tmpdir: float = 10 * 86_400  # Seconds, for a TMPDIR that outlasts its job.
    master_scripts: int = 4000  # With this many running, the master is full.
    jobs_per_user: int = 250_000
    pilots: tuple[PilotOffer, ...] = ()
    login_node: bool = False  # It has had a source of pilots.
    pbs: PbsSettings = PbsSettings()
    host_groups: dict[str, HostGroup] = {}
    hosts: dict[str, ExecutionHost] = {}
    resources: dict[str, Resource] = {}
    quotas: dict[str, QuotaSet] = {}
    requests: Requests = Requests()
    node_scripts: NodeScripts = NodeScripts()
    login_shells: tuple[str, ...] = LOGIN_SHELLS
    request_file: tuple[str, bytes] = ("", b"")  # The path and text of qsub's site-wide options.
    sources: dict[tuple[str, str], str] = {}  # The admin's file for a section and name.
    slurm: SlurmSettings = SlurmSettings()
    described: dict[str, Value] = {}  # A value of each attribute that described machines have.

    @property
    def pbs_server(self) -> str:
        return self.pbs.server or self.master

    def host(self, name: str) -> ExecutionHost:
        """Host names match in any case, and with or without their domain."""
        name, known = name.lower(), self._hosts_by_name
        short = name.partition(".")[0]
        found = known.get(name) or known.get(short if short != name else f"{name}.")
        return found or _UNDESCRIBED

    def expand(self, pattern: str) -> str:
        """For a host group, its hosts' patterns with "|" between them. Any other stays as it is."""
        if not pattern.startswith("@"):
            return pattern
        if pattern not in self._expanded:
            self._expanded[pattern] = "|".join(self._members(pattern))
        return self._expanded[pattern]

    @cached_property
    def consumables(self) -> frozenset[str]:
        """The names of all that is counted, whether over the site or on each node."""
        counted = (name for name, resource in self.resources.items() if resource.is_counted)
        return frozenset((*self.policy.consumables, *counted))

    @cached_property
    def forced(self) -> frozenset[str]:
        return frozenset(n for n, each in self.resources.items() if each.requestable == "FORCED")

    @cached_property
    def limited_by_host(self) -> frozenset[str]:
        """The resources of which a host, a queue or a quota may allow only so much on a node."""
        hosts = (host for host in self.hosts.values() if host.name != GLOBAL)
        names = {name for host in hosts for name, _ in host.values} - MEMORY_NAMES - {"gpu"}
        for queue in self.queues.values():
            for variant in (queue, *(override.value for override in queue.overrides)):
                names.update(name for name, _ in variant.values)
        for quota in self.quotas.values():
            if any(rule.hosts.patterns for rule in quota.rules):
                names.update(name for rule in quota.rules for name, _ in rule.limits)
        return frozenset(names)

    @cached_property
    def _hosts_by_name(self) -> dict[str, ExecutionHost]:
        full = {name.lower(): host for name, host in self.hosts.items()}
        return {name.partition(".")[0] + ".": host for name, host in full.items()} | full

    @cached_property
    def _expanded(self) -> dict[str, str]:
        return {}

    def _members(self, pattern: str) -> dict[str, None]:
        groups = {ALL_HOSTS: HostGroup(ALL_HOSTS, ("*",)), **self.host_groups}
        pending = [name for name in groups if fnmatchcase(name, pattern)]
        found: dict[str, None] = {}
        for name in pending:  # It grows as groups name others.
            for member in groups[name].hosts if name in groups else ():
                if not member.startswith("@"):
                    found[member] = None
                elif member not in pending:
                    pending.append(member)
        return found


SECTIONS: dict[type[Definition], str] = {
    Queue: "queues",
    ParallelEnvironment: "environments",
    AccessList: "access_lists",
    Project: "projects",
    HostGroup: "host_groups",
    ExecutionHost: "hosts",
    Resource: "resources",
    QuotaSet: "quotas",
}
