"""Compiles stay and move rules into the table that the hook reads, and arms the hook for a step."""

import errno
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path

from nodeagent.protocol import layout
from nodeagent.protocol.attempt import AttemptId, Hooking, Launch, Rule
from nodeagent.protocol.rule_file import SYSTEM, alternatives

TABLES = "rules"
MAX_PATH = 512  # Leaves room for a file's name within ARMING_PATH_MAX.
INSTALLED_HOOK = Path(__file__).resolve().parents[1] / "native/bin/hook.so"

OWN_PROGRAMS = ("*/nodeagent/native/bin/*", "*/spooler/native/bin/*")
RANK_VARIABLES = (b"PMIX_RANK", b"PMI_RANK", b"PMI_ID")
_TELLING = tuple(name + b"=" for name in (b"HOME", *RANK_VARIABLES))  # A table depends on these.

# GNU parallel runs its plumbing as `perl -e CODE`, often through a shell, so only the code tells
# it from a user's. These are its fingerprints.
PARALLEL_PERL = (
    "if(sysread(STDIN,$buf,1)){open(*",  # --pipe
    "while(@ARGV){sysseek(STDIN,shift,0)*",  # --pipe-part
    "$bash=shift;$csh=shift;*",  # --cat
    "($s,$c,$f)=@ARGV;*",  # --fifo
    "*cattail: Cannot open*",  # --compress
    "*$okq*Thread::Queue*",  # --shard, --bin
    "*use B;*$col0*$perlexpr*",
    'if($^O eq "*',  # --memfree, --noswap
    '$,=" "; print "@ARGV?n";',  # --shell-quote
    '*exec"*","-c",($bashfunc.*',  # --env
    "1..1 and /^(.*)CO?MM?A?N?D/*",  # The list of processes, if no parent is a shell.
    "-e $ARGV[0] or exit(1);*/Device/*",  # --limit io
    "exit (* < $_)",  # --limit load
    "@GNU_Parallel*",
    "*eval{setpriority(0,0,*exec '*', '-c', @ARGV",
    "if($pid=::open3($i,$o,$e,*",
)

# What a program starts as a part of itself. On a node these stay with it, unless a rule says move.
HELPERS = ("*/libexec/*", "*/lib*/gcc/*", "as", "*-as", "ld", "ld.*", "*-ld", "*-ld.*")


class Entry(bytes, Enum):
    """A table is NUL-terminated strings, each led by one of these; native/lib/table.c reads it.

    A verdict and its reason apply to the patterns that follow, and the first match wins.
    """

    STAY = b"S"
    MOVE = b"M"
    OWN = b"O"  # Stays, and runs without the hook.
    NAME = b"n"
    SYSTEM_NAME = b"s"
    PATH = b"p"
    PERL_CODE = b"c"
    VARIABLE = b"v"
    ONLY_IN_BROOD = b"B"  # The rest is for the children of moved programs.


def arm_hook(
    directory: Path, attempt: AttemptId, launch: Launch, site_rules: tuple[Rule, ...], slots: int
) -> tuple[bytes, ...]:
    """Returns what to append to a step's environment for handover_exec: one entry, or none.

    `directory` is the agent's, and `slots` is the size of the whole grant. Raises OSError.
    """
    if launch.hooking is Hooking.NONE:
        return ()
    telling = tuple([each for each in launch.environment if each.startswith(_TELLING)])
    path, table, places = _compile(directory, site_rules + launch.rules, telling)
    if not os.access(path, os.F_OK):
        _store(Path(path), table)
    moves = int(launch.hooking is Hooking.MOVE)
    return (os.fsencode(f"BPSPOOL_HOOK=0:{moves}:{slots}:{attempt}:{places}"),)


@functools.lru_cache(maxsize=256)
def _compile(
    directory: Path, rules: tuple[Rule, ...], environment: tuple[bytes, ...]
) -> tuple[str, bytes, str]:
    """Returns the table's path, its content, and the last fields of the hook's entry."""
    variables = dict(entry.partition(b"=")[::2] for entry in environment)
    # A job that was submitted by an MPI rank inherits its variables, but is not one.
    rank_variables = [variable for variable in RANK_VARIABLES if variable not in variables]
    entries = _entries(directory, rules, os.fsdecode(variables.get(b"HOME", b"")), rank_variables)
    table = b"".join(
        kind + os.fsencode(text).replace(b"\0", b"?") + b"\0" for kind, text in entries
    )
    name = hashlib.sha256(table).hexdigest()[:24]
    places = f"{name}:{_preloadable_hook(directory)}:{directory}"
    return str(directory / TABLES / name), table, places


def _entries(
    directory: Path, rules: tuple[Rule, ...], home: str, rank_variables: Iterable[bytes]
) -> Iterator[tuple[Entry, str | bytes]]:
    yield Entry.OWN, "a command of bpspool"
    yield Entry.NAME, "bpspool"
    for pattern in (*OWN_PROGRAMS, f"{directory / layout.PROGRAMS}/*"):
        yield Entry.PATH, pattern
    yield Entry.STAY, "an MPI rank stays with its launcher"
    yield from ((Entry.VARIABLE, variable) for variable in rank_variables)
    yield Entry.STAY, "a part of GNU parallel"
    yield from ((Entry.PERL_CODE, code) for code in PARALLEL_PERL)
    for rule in reversed(rules):
        verb, verdict = ("move", Entry.MOVE) if rule.moves else ("stay", Entry.STAY)
        yield verdict, f"{verb} rule ({rule.source})"
        for pattern in alternatives(rule.pattern):
            yield _pattern(pattern, home)
    yield Entry.ONLY_IN_BROOD, ""
    yield Entry.STAY, "a part of its parent"
    yield from (_pattern(pattern, home) for pattern in HELPERS)


def _pattern(pattern: str, home: str) -> tuple[Entry, str]:
    if pattern.startswith(SYSTEM):
        return Entry.SYSTEM_NAME, pattern.removeprefix(SYSTEM)
    if "/" not in pattern:
        return Entry.NAME, pattern
    if pattern.startswith("~/"):
        pattern = (home or "*") + pattern[1:]
    pattern = os.path.normpath(pattern)
    return Entry.PATH, pattern if pattern.startswith(("/", "*")) else f"*/{pattern}"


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
