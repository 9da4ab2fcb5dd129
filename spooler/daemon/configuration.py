"""Reads bpspool.toml and the rules and definitions that lie beside it."""

import codecs
import difflib
import grp
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from nodeagent.protocol.attempt import Bytes, Rule
from nodeagent.protocol.messages import Caps
from nodeagent.protocol.rule_file import RuleError, parse_rules
from spooler.dialects.gridengine import definitions
from spooler.dialects.text import parse_duration, parse_size
from spooler.home import SHIPPED_CONF
from spooler.model.job import Placement
from spooler.model.policy import Policy
from spooler.model.refusal import Refusal
from spooler.model.script_line import ScriptLine
from spooler.model.site import PbsSettings, Queue, Site
from spooler.schedule.ads import check_policy

MAX_FILE = 1 << 20

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=2**31)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Positive = Annotated[float, Meta(gt=0, le=1e10)]
Address = Annotated[str, Meta(pattern=r"^(\[[0-9A-Fa-f:]+\]|[\w.-]+):[0-9]{1,5}$")]
Folder = Annotated[str, Meta(pattern="^/")]

_QUEUE_NAME = re.compile(r"\w[\w.-]*")
# Settings that may be written as "1:30:00" or "4G", in whichever table they stand.
_UNITS: dict[str, Callable[[str], float]] = {
    **dict.fromkeys(("lease", "script_timeout", "run_time", "warning_time"), parse_duration),
    **dict.fromkeys(("notify_time", "half_life", "grace"), parse_duration),
    **dict.fromkeys(("memory_limit", "job_memory", "total_memory", "cache"), parse_size),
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
    notify_time: Seconds = 60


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
    script_timeout: Positive = 600
    history_days: Seconds = 90
    history_jobs: Count = 5_000_000
    jobs_per_user: Count = 250_000
    mailer: str = "mail"
    master: MasterTable = msgspec.field(default_factory=MasterTable)
    queues: dict[str, QueueTable] = {}
    policy: Policy = Policy()
    pbs: PbsSettings = PbsSettings()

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
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = re.sub(r"\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
        return msgspec.convert(_in_units(tomllib.loads(text)), Settings)
    except UnicodeDecodeError:
        raise Refusal(f"{path}: not UTF-8 text; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise Refusal(f"{path}: {error}: {line[:80]!r} is not TOML; write KEY = VALUE") from None
    except (msgspec.ValidationError, ValueError, Refusal, RecursionError) as error:
        raise Refusal(f"{path}: {_with_cure(str(error))}") from None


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


def _with_cure(complaint: str) -> str:
    complaint = complaint.replace("`$.", "`")
    if unknown := re.search(r"unknown field `([^`]*)`", complaint):
        tables = (Settings, QueueTable, MasterTable, Policy, PbsSettings)
        keys = [key for table in tables for key in table.__struct_fields__]
        for close in difflib.get_close_matches(unknown[1].lower(), keys, 1):
            return f"{complaint}; did you mean `{close}`?"
    return f"{complaint}; {SHIPPED_CONF / 'bpspool.toml'} shows every setting"


def _site(settings: Settings, path: Path, master: str) -> Site:
    folders = (SHIPPED_CONF / "pe", path.with_name("pe"))
    environments = {
        each.name: each
        for folder in folders
        for each in _read(folder, definitions.read_environment)
    }
    tables = {"all.q": QueueTable(), **settings.queues}
    queues = {
        name: _queue(name, table, tuple(environments), path) for name, table in tables.items()
    }
    queues |= {each.name: each for each in _read(path.with_name("queues"), definitions.read_queue)}
    return Site(
        master=master,
        queues=queues,
        environments=environments,
        policy=settings.policy,
        pbs=settings.pbs,
        managers=settings.managers,
        placement=settings.placement or Placement.AUTO,
        lease=settings.lease,
        script_timeout=settings.script_timeout,
        master_scripts=settings.master.scripts,
        jobs_per_user=settings.jobs_per_user,
    )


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


def _read(folder: Path, reader: Callable[[bytes, str], T]) -> Iterator[T]:
    for file in sorted(folder.glob("[!.]*[!~]")) + sorted(folder.glob("[!.~]")):
        if file.is_file():
            yield reader(file.read_bytes(), str(file))


def with_groups(site: Site, groups: set[str]) -> Site:
    """Adds the ids of these Unix groups, which the core cannot look up."""
    ids = {}
    for name in groups | site.policy.groups():
        with suppress(KeyError, ValueError):
            ids[name] = grp.getgrnam(name).gr_gid
    return replace(site, group_ids=ids)
