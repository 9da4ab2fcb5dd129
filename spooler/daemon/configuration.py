"""Reads bpspool.toml and the rules and definitions that lie beside it."""

import grp
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from nodeagent.protocol.attempt import Bytes, Rule
from nodeagent.protocol.messages import Caps, ScriptKind
from nodeagent.protocol.rule_file import RuleError, parse_rules
from nodeagent.protocol.text import NotText, decode, is_utf8, look_alike
from spooler import validation
from spooler.core import node_scripts
from spooler.daemon.definition_files import read_definitions
from spooler.dialects.durations import parse_duration
from spooler.dialects.gridengine.resources import BUILT_IN
from spooler.dialects.text import parse_size
from spooler.home import SHIPPED_CONF
from spooler.model.job import Placement
from spooler.model.policy import Policy
from spooler.model.refusal import Refusal
from spooler.model.resources import GLOBAL, Consumption, ExecutionHost, Requests, Resource
from spooler.model.script_line import ScriptLine
from spooler.model.site import (
    LOGIN_SHELLS,
    SECTIONS,
    Definition,
    NodeScripts,
    ParallelEnvironment,
    PbsSettings,
    Queue,
    ShellStartMode,
    Site,
    SlurmSettings,
)
from spooler.schedule.ads import check_policy

MAX_FILE = 1 << 20

Count = Annotated[int, Meta(ge=0, le=2**31)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Positive = Annotated[float, Meta(gt=0, le=1e10)]
_ADDRESS = r"^(\[[0-9A-Fa-f:]+\]|[\w.-]+):[0-9]{1,5}$"
Address = Annotated[str, Meta(pattern=_ADDRESS, description='"HOST:PORT"')]
Folder = Annotated[str, Meta(pattern="^/", description="a full path in quotes, from /")]

_QUEUE_NAME = re.compile(r"\w[\w.-]*")
# Settings that may be written as "1:30:00" or "4G", in whichever table they stand.
_UNITS: dict[str, Callable[[str], float]] = {
    **dict.fromkeys(("lease", "script_timeout", "run_time", "warning_time"), parse_duration),
    **dict.fromkeys(("notify_time", "half_life", "grace"), parse_duration),
    **dict.fromkeys(("memory_limit", "job_memory", "total_memory", "cache"), parse_size),
    "memory": parse_size,
    "health_interval": parse_duration,
}


class QueueTable(Struct, forbid_unknown_fields=True):
    aliases: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ("*",)
    slots: Count | None = None
    order: Annotated[int, Meta(ge=-(2**31), le=2**31)] = 0
    run_time: Seconds = 0
    warning_time: Seconds = 0
    memory_limit: Bytes = 0
    environments: tuple[str, ...] | None = None  # None for all that the files define.
    prolog: str = ""
    epilog: str = ""
    rerunnable: bool = False
    elastic: bool = False
    notify_time: Seconds = 60
    shell: Folder = "/bin/sh"
    shell_start_mode: ShellStartMode = ShellStartMode.UNIX


class MasterTable(Struct, forbid_unknown_fields=True):
    scripts: Count = 4000
    job_memory: Bytes = 0
    total_memory: Bytes = 0
    job_cpus: Seconds = 0
    total_cpus: Seconds = 0

    @property
    def caps(self) -> Caps:
        return Caps(self.job_memory, self.total_memory, self.job_cpus, self.total_cpus)


class Settings(Struct, forbid_unknown_fields=True):
    """The file's keys. conf/bpspool.toml explains each."""

    listen: Address | None = None
    metrics: Address | None = None
    slots: Count | None = None
    lease: Positive = 60
    placement: Placement | None = None
    scratch: Folder | None = None
    shared: tuple[Folder, ...] = ()
    view: bool = True
    local: tuple[Folder, ...] = ()
    cache: Annotated[int, Meta(ge=0)] = 4 << 30
    managers: tuple[str, ...] = ()
    login_hosts: tuple[str, ...] = ("*",)
    trusted_hosts: tuple[str, ...] = ()
    script_timeout: Positive = 600
    tmpdir_days: Seconds = 10
    history_days: Seconds = 90
    history_jobs: Count = 5_000_000
    jobs_per_user: Count = 250_000
    mailer: str = "mail"
    master: MasterTable = msgspec.field(default_factory=MasterTable)
    queues: dict[str, QueueTable] = {}
    login_shells: tuple[str, ...] = LOGIN_SHELLS
    requests: Requests = Requests()
    nodes: NodeScripts = NodeScripts()
    policy: Policy = Policy()
    pbs: PbsSettings = PbsSettings()
    slurm: SlurmSettings = SlurmSettings()

    def __post_init__(self) -> None:
        if self.scratch and any(Path(self.scratch).is_relative_to(tree) for tree in self.local):
            raise ValueError("nodes must see `scratch`; choose a folder that is not under `local`")


class Configuration(Struct, frozen=True):
    settings: Settings
    rules: tuple[Rule, ...]
    site: Site


def load(path: Path, master: str) -> Configuration:
    """Raises a Refusal that names the file at fault. A missing file means the defaults."""
    try:
        settings = read_settings(path)
        try:
            check_policy(settings.policy)
        except Refusal as error:
            raise Refusal(f"{path}: {error}") from None
        rule_files = (SHIPPED_CONF / "default.rules", path.with_name("site.rules"))
        rules = tuple(
            rule
            for file in rule_files
            if file.exists()
            for rule in parse_rules(file.read_bytes(), file.name)
        )
        return Configuration(settings, rules, _site(settings, path, master))
    except RuleError as error:
        raise Refusal(str(error)) from None
    except OSError as error:
        raise Refusal(f"{error.filename}: {error.strerror}; let the spooler read it") from None


def read_settings(path: Path) -> Settings:
    if not path.exists():
        return Settings()
    with path.open("rb") as file:
        content = file.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        raise Refusal(f"{path} is over {MAX_FILE >> 20} MB; name nodes by patterns")
    try:
        settings: Settings = validation.convert(_in_units(_parse(decode(content))), Settings)
    except (NotText, Refusal) as error:
        raise Refusal(f"{path}: {error}") from None
    except RecursionError:
        raise Refusal(f"{path}: its lists or tables nest deeper than any setting's") from None
    return settings


def _parse(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if not is_utf8(line):
            raise Refusal(f"line {number} is not UTF-8; save the file as UTF-8")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        number = int(place[1]) if place else len(text.rstrip().split("\n"))
        line = lines[number - 1]
        raise Refusal(f"line {number}, {line[:80]!r}, {_toml_fault(line, str(error))}") from None
    except ValueError:  # Python reads no integer of over 4,300 digits.
        raise Refusal("a number has over 4,300 digits; correct it") from None


def _toml_fault(line: str, report: str) -> str:
    """The cause and the cure, from the line and tomllib's report on it."""
    bare = re.sub(r""""(?:[^"\\]|\\.)*"|'[^']*'|#.*""", "", line)
    if found := look_alike(bare):
        return f"has {found}"
    if re.search(r"overwrite|twice|Duplicate|redefine|mutate", report):
        return "sets a key or a table that is set above; keep one of them"
    if re.search("[\"']", bare):
        return "has a quote that is never closed; add its partner"
    if "Unescaped" in report:
        return "has a backslash inside double quotes; double it, or use single quotes"
    if "Unclosed" in report or bare.count("[") > bare.count("]"):
        return "has or follows a list that is not closed; put commas between items, and ] after"
    if "=" in bare:
        return 'has no valid value; write a number, true, false, or text in quotes, such as "4G"'
    return "is not a setting; write KEY = VALUE, or [TABLE]"


def _in_units(table: dict[str, Any]) -> dict[str, Any]:
    for key, value in table.items():
        if isinstance(value, dict) and key != "attributes":  # Those have the admin's own names.
            _in_units(value)
        elif isinstance(value, str) and key == "placement":
            table[key] = value.lower()
        elif isinstance(value, str) and key in _UNITS:
            try:
                table[key] = _UNITS[key](value)
            except Refusal as error:
                raise Refusal(f"{key}: {error}") from None
    return table


def _site(settings: Settings, path: Path, master: str) -> Site:
    sections: dict[str, Any] = {section: {} for section in SECTIONS.values()}
    sources = {}
    for definition, source in _definitions(settings, path):
        section = SECTIONS[type(definition)]
        sections[section][definition.name] = definition
        if source:
            sources[section, definition.name] = str(source)
    options = path.with_name("sge_request")
    return Site(
        master=master,
        **sections,
        sources=sources,
        requests=settings.requests,
        node_scripts=_node_scripts(settings.nodes, path),
        login_shells=settings.login_shells,
        request_file=(str(options), options.read_bytes() if options.exists() else b""),
        policy=settings.policy,
        pbs=settings.pbs,
        slurm=settings.slurm,
        managers=settings.managers,
        placement=settings.placement or Placement.AUTO,
        lease=settings.lease,
        script_timeout=settings.script_timeout,
        keep_tmpdir=settings.tmpdir_days * 86_400,
        master_scripts=settings.master.scripts,
        jobs_per_user=settings.jobs_per_user,
    )


def _definitions(settings: Settings, path: Path) -> list[tuple[Definition, Path | None]]:
    """Each with the admin's file that has it, if any. A later one replaces an earlier one."""
    found: list[tuple[Definition, Path | None]]
    found = [(each, None) for each, _ in read_definitions(SHIPPED_CONF)]
    filed = list(read_definitions(path.parent))
    names = (each.name for each, _ in (*found, *filed) if isinstance(each, ParallelEnvironment))
    environments = tuple(dict.fromkeys(names))
    found.append((Queue("all.q", environments=environments), None))
    tables = [_queue(name, table, environments, path) for name, table in settings.queues.items()]
    counted = settings.policy.consumables
    rows = [Resource(n, n, consumption=Consumption.TASK) for n in counted if n not in BUILT_IN]
    found += [(each, path) for each in tables]
    found += [(each, path) for each in rows]
    return [*found, *filed, *_site_totals(counted, filed, path)]


def _node_scripts(scripts: NodeScripts, path: Path) -> NodeScripts:
    for kind in (each for each in ScriptKind if getattr(scripts, each)):
        try:
            line = ScriptLine.parse(getattr(scripts, kind))
            if line.user:
                raise Refusal(f"it runs as each agent's own user; drop {line.user}@")
            known = ["host"] if kind is ScriptKind.HEALTH_CHECK else list(node_scripts.VARIABLES)
            for name in sorted(line.variables.difference(known)):
                raise Refusal(f"${name} is not known there; use ${', $'.join(known)}")
        except Refusal as error:
            raise Refusal(f"{path}: nodes.{kind}: {error}") from None
    return scripts


def _site_totals(
    counted: dict[str, int], filed: list[tuple[Definition, Path]], path: Path
) -> list[tuple[Definition, Path]]:
    """[policy.consumables] adds to the values of the host `global`."""
    hosts = ((each, file) for each, file in filed if isinstance(each, ExecutionHost))
    host, file = next((e for e in hosts if e[0].name == GLOBAL), (ExecutionHost(GLOBAL), path))
    for name in counted.keys() & dict(host.values):
        raise Refusal(f"{path}: the consumable {name} is set in {file} too; keep one of them")
    values = (*host.values, *((name, str(total)) for name, total in counted.items()))
    return [(replace(host, values=values), file)] if counted else []


def _queue(name: str, table: QueueTable, environments: tuple[str, ...], path: Path) -> Queue:
    if not _QUEUE_NAME.fullmatch(name):
        raise Refusal(f"{path}: {name!r} cannot name a queue; use letters, digits and . _ -")
    for script in filter(None, (table.prolog, table.epilog)):
        try:
            ScriptLine.parse(script)
        except Refusal as error:
            raise Refusal(f"{path}: queue {name}: {error}") from None
    offered = environments if table.environments is None else table.environments
    return Queue(name, **{**msgspec.structs.asdict(table), "environments": offered})


def with_groups(site: Site, groups: set[str]) -> Site:
    """Adds the ids of these Unix groups, which the core cannot look up."""
    ids = {}
    for name in groups | site.policy.groups():
        with suppress(KeyError, ValueError):
            ids[name] = grp.getgrnam(name).gr_gid
    return replace(site, group_ids=ids)
