"""Compiles the rules and the heuristics into the table that the hook and the ghost read."""

import errno
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path

from nodeagent.moving import heuristics
from nodeagent.protocol import layout
from nodeagent.protocol.attempt import AttemptId, Hooking, Launch, Rule
from nodeagent.protocol.rule_file import SYSTEM, alternatives

TABLES = "rules"
MAX_PATH = 512  # Leaves room for a file's name within HOOK_PATH_MAX.
INSTALLED_HOOK = Path(__file__).resolve().parents[1] / "native/bin/hook.so"

# A table depends on these.
_RELEVANT = tuple(name + b"=" for name in (b"HOME", *heuristics.RANK_VARIABLES))


class TableEntry(bytes, Enum):
    """A table is NUL-terminated strings, each led by one of these. rule_table.c reads it."""

    # The lists come first. A heading says something about the entries that follow it.
    SYSTEM_DIRECTORY = b"d"
    HEADING = b"h"
    DEPENDENCY_HINT = b"w"
    DEVICE_VARIABLE = b"g"
    PATH_VARIABLE = b"l"
    VALID_ANYWHERE = b"a"
    UNSERVED_TREE = b"u"
    BUILD_TOOL = b"b"
    RETRY = b"r"
    AWAITS_REPAIR = b"f"
    OWN_SOCKET = b"k"
    READS_CPU_NUMBER = b"#"
    READS_CPUINFO = b"%"
    CALLS_SYSCONF = b"="
    # Only an elastic job has these.
    LIMITS_TIME = b"1"
    PAUSES = b"2"
    MPI_LAUNCHER = b"3"
    RUNS_SCRIPTS = b"4"
    OPTION_WITH_VALUE = b"5"
    OPTION_WITH_CODE = b"6"
    NEED = b"7"
    # A decision and its reason apply to the patterns that follow, and the first match wins.
    OWN = b"O"  # Stays, and runs without the hook.
    STAY = b"S"
    MOVE = b"M"
    NAME = b"n"
    SYSTEM_NAME = b"s"
    PATH = b"p"
    VARIABLE = b"v"
    INTERPRETER = b"i"  # With the option that follows, it says where to look for CODE.
    CODE_OPTION = b"o"
    CODE = b"c"
    ONLY_DESCENDANTS = b"B"  # The rest is for the children of moved programs.


Entries = Iterator[tuple[TableEntry, str | bytes]]


def hook_variable(
    directory: Path,
    attempt: AttemptId,
    launch: Launch,
    site_rules: tuple[Rule, ...],
    slots: int,
    elastic: bool = False,
) -> tuple[bytes, ...]:
    """Returns what to append to a step's environment for handover_exec: one entry, or none.

    `directory` is the agent's, and `slots` is the size of the whole grant. Raises OSError.
    """
    if launch.hooking is Hooking.NONE:
        return ()
    relevant = tuple([each for each in launch.environment if each.startswith(_RELEVANT)])
    path, table, places = _compile(directory, site_rules + launch.rules, relevant, elastic)
    if not os.access(path, os.F_OK):
        _store(Path(path), table)
    moves = int(launch.hooking is Hooking.MOVE)
    judged = 3 if launch.moves_script else 0  # As `enum judged` has them.
    return (os.fsencode(f"BPSPOOL_HOOK={judged}:{moves}00:{slots}:{attempt}:{places}"),)


@functools.lru_cache(maxsize=256)
def _compile(
    directory: Path, rules: tuple[Rule, ...], environment: tuple[bytes, ...], elastic: bool
) -> tuple[str, bytes, str]:
    """Returns the table's path, its content, and the last fields of the hook's entry."""
    variables = dict(entry.partition(b"=")[::2] for entry in environment)
    # A job that was submitted by an MPI rank inherits its variables, but is not one.
    rank_variables = [name for name in heuristics.RANK_VARIABLES if name not in variables]
    home = os.fsdecode(variables.get(b"HOME", b""))
    repeating = [each for each in rules if each.retries is not None or each.awaits_repair]
    rules = tuple(each for each in rules if each not in repeating)
    # A need sends a program to a node, unless it is every program's.
    placing = tuple(each for each in rules if not each.need or (elastic and each.pattern != "*"))
    waiting = _elastic_lists(rules, home) if elastic else ()
    scripts = _script_lists() if elastic or repeating else ()
    lists = (*_lists(), *scripts, *waiting, *_retry_lists(repeating, home))
    entries = (*lists, *_decisions(directory, placing, home, rank_variables))
    table = b"".join(
        kind + os.fsencode(text).replace(b"\0", b"?") + b"\0" for kind, text in entries
    )
    name = hashlib.sha256(table).hexdigest()[:24]
    places = f"{name}:{_preloadable_hook(directory)}:{directory}"
    return str(directory / TABLES / name), table, places


def _lists() -> Entries:
    yield from ((TableEntry.SYSTEM_DIRECTORY, path) for path in heuristics.SYSTEM_DIRECTORIES)
    yield from ((TableEntry.VALID_ANYWHERE, path) for path in heuristics.VALID_ANYWHERE)
    yield from ((TableEntry.UNSERVED_TREE, path) for path in heuristics.UNSERVED_TREES)
    yield from ((TableEntry.BUILD_TOOL, name) for name in heuristics.BUILD_TOOLS)
    yield from ((TableEntry.OWN_SOCKET, path) for path in heuristics.HOSTS_OWN_SOCKETS)
    yield from ((TableEntry.CALLS_SYSCONF, pattern) for pattern in heuristics.CALLS_SYSCONF)
    for kind, groups in (
        (TableEntry.DEPENDENCY_HINT, heuristics.DEPENDENCY_HINTS),
        (TableEntry.DEVICE_VARIABLE, heuristics.DEVICE_VARIABLES),
        (TableEntry.PATH_VARIABLE, heuristics.PATH_VARIABLES),
        (TableEntry.READS_CPU_NUMBER, heuristics.READS_CPU_NUMBER),
        (TableEntry.READS_CPUINFO, heuristics.READS_CPUINFO),
    ):
        for heading, texts in groups.items():
            yield TableEntry.HEADING, heading
            yield from ((kind, text) for text in texts)


def _elastic_lists(rules: tuple[Rule, ...], home: str) -> Entries:
    yield TableEntry.HEADING, ""
    for kind, patterns in (
        (TableEntry.LIMITS_TIME, heuristics.LIMITS_TIME),
        (TableEntry.PAUSES, heuristics.PAUSES),
        (TableEntry.MPI_LAUNCHER, heuristics.MPI_LAUNCHERS),
    ):
        yield from ((kind, pattern) for pattern in patterns)
    for rule in reversed(rules):
        if need := rule.need:
            yield TableEntry.HEADING, f"{need.cpus} {need.memory} {need.gpus} {rule.source}"
            yield from _listed(TableEntry.NEED, rule, home)


def _script_lists() -> Entries:
    """By these a ghost finds the script that an interpreter is given."""
    yield TableEntry.HEADING, ""
    for kind, patterns in (
        (TableEntry.RUNS_SCRIPTS, heuristics.INTERPRETERS),
        (TableEntry.OPTION_WITH_VALUE, heuristics.OPTIONS_WITH_VALUE),
        (TableEntry.OPTION_WITH_CODE, heuristics.OPTIONS_WITH_CODE),
    ):
        yield from ((kind, pattern) for pattern in patterns)


def _retry_lists(rules: list[Rule], home: str) -> Entries:
    for rule in reversed(rules):
        kind = TableEntry.AWAITS_REPAIR if rule.awaits_repair else TableEntry.RETRY
        yield TableEntry.HEADING, str(rule.retries or 0)
        yield from _listed(kind, rule, home)


def _listed(entry: TableEntry, rule: Rule, home: str) -> Entries:
    for kind, pattern in (_pattern(each, home) for each in alternatives(rule.pattern)):
        folders = heuristics.SYSTEM_DIRECTORIES if kind is TableEntry.SYSTEM_NAME else ("",)
        yield from ((entry, folder + pattern) for folder in folders)


def _decisions(
    directory: Path, rules: tuple[Rule, ...], home: str, rank_variables: Iterable[bytes]
) -> Entries:
    yield TableEntry.OWN, "a command of bpspool"
    yield TableEntry.NAME, "bpspool"
    for pattern in (*heuristics.OWN_PROGRAMS, f"{directory / layout.PROGRAMS}/*"):
        yield TableEntry.PATH, pattern
    for variable, reason in heuristics.UNHOOKING_VARIABLES.items():
        yield from ((TableEntry.OWN, reason), (TableEntry.VARIABLE, variable))
    for variable, reason in heuristics.STAYING_VARIABLES.items():
        yield from ((TableEntry.STAY, reason), (TableEntry.VARIABLE, variable))
    yield TableEntry.STAY, "an MPI rank stays with its launcher"
    yield from ((TableEntry.VARIABLE, variable) for variable in rank_variables)
    for reason, (interpreter, option, patterns) in heuristics.INLINE_CODE.items():
        yield TableEntry.STAY, reason
        yield from ((TableEntry.INTERPRETER, interpreter), (TableEntry.CODE_OPTION, option))
        yield from ((TableEntry.CODE, code) for code in patterns)
    for rule in reversed(rules):
        verb, decision = ("move", TableEntry.MOVE) if rule.moves else ("stay", TableEntry.STAY)
        yield decision, f"{'need' if rule.need else verb} rule ({rule.source})"
        for pattern in alternatives(rule.pattern):
            yield _pattern(pattern, home)
    yield TableEntry.ONLY_DESCENDANTS, ""
    yield TableEntry.STAY, "a part of its parent"
    yield from (_pattern(pattern, home) for pattern in heuristics.HELPERS)


def _pattern(pattern: str, home: str) -> tuple[TableEntry, str]:
    if pattern.startswith(SYSTEM):
        return TableEntry.SYSTEM_NAME, pattern.removeprefix(SYSTEM)
    if "/" not in pattern:
        return TableEntry.NAME, pattern
    if pattern.startswith("~/"):
        pattern = (home or "*") + pattern[1:]
    pattern = os.path.normpath(pattern)
    return TableEntry.PATH, pattern if pattern.startswith(("/", "*")) else f"*/{pattern}"


def _store(path: Path, table: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(0o711)  # Only a job that knows a table's name can read it.
    fresh = path.with_suffix(".new")
    with fresh.open("wb") as file:
        file.write(table)
        file.flush()
        os.fsync(file.fileno())
    fresh.chmod(0o644)
    fresh.replace(path)


def _preloadable_hook(directory: Path) -> Path:
    if len(os.fsencode(directory)) > MAX_PATH:
        cure = f"the hook needs a path of at most {MAX_PATH} bytes; choose a shorter one"
        raise OSError(errno.ENAMETOOLONG, cure, str(directory))
    for hook in (directory / layout.PROGRAMS / "hook.so", INSTALLED_HOOK):
        if not re.search(r"[ :$]", str(hook)) and len(os.fsencode(hook)) < MAX_PATH + 32:
            return hook
    cure = "LD_PRELOAD cannot hold a path with a space, a colon or a $; choose another"
    raise OSError(errno.EINVAL, cure, str(directory))
