"""The command lines of a view's three programs. The main.c of each says how it reads its own."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from nodeagent.directory import NATIVE
from nodeagent.moving.heuristics import (
    PACKAGE_FOLDERS,
    PREFIX_SIGNS,
    SHARED_MEMORY_FILES,
    SYSTEM_TREES,
)
from nodeagent.view import fitness, plan
from nodeagent.view.host_mounts import HostMounts
from nodeagent.view.plan import Part, Plan, Source


def mounter_arguments(
    parts: Plan,
    nfs_trees: Sequence[bytes],
    master: HostMounts,
    stage: Path,
    cache: Path,
    cache_limit: int,
    variables: Mapping[str, str],
) -> list[bytes]:
    masters_files = {top.path for top in master.tops if not top.is_directory}
    files = {part.path for part in parts if _is_file(part, masters_files)}
    return [
        *_words("stage", [stage]),
        *_plans_words(parts, frozenset(files), tuple(nfs_trees), master.server),
        *_words("origin", map(_origin, parts)),
        *_words("client", [*_words("cache", [cache]), b"cache_limit=%d" % cache_limit]),
        *_words("variable", (f"{name}={value}" for name, value in variables.items())),
    ]


@functools.lru_cache(maxsize=4)  # A job's first program waits for this.
def _plans_words(
    parts: Plan, files: frozenset[bytes], nfs_trees: tuple[bytes, ...], server_path: str
) -> list[bytes]:
    fixed = _fixed_paths(parts)
    rootless = fitness.is_rootless()
    client = [
        os.fsencode(NATIVE / "viewfs"),
        *[b"one_user"] * rootless,
        *_words("system", SYSTEM_TREES),
        *_words("nfs", nfs_trees),
        *(path if path in files else path + b"/" for path in fixed),
    ]
    ghost = (str(NATIVE / "ghost"), "--on", "master", "--service", "--own-input", "--")
    server = [
        *map(os.fsencode, (*ghost, server_path, "/")),
        *_words("system", SYSTEM_TREES),
        *_words("packages", PACKAGE_FOLDERS),
        *_words("prefix", PREFIX_SIGNS),
        *_words("memory", SHARED_MEMORY_FILES),
        *_words("nfs", nfs_trees),
        *fixed,
    ]
    return [
        *[b"rootless=1"] * rootless,
        *_words("part", (_spell(part, part.path in files) for part in parts)),
        *_words("client", client),
        *_words("server", server),
    ]


def _words(keyword: str, values: Iterable[str | bytes | Path]) -> list[bytes]:
    return [b"%s=%s" % (keyword.encode(), os.fsencode(value)) for value in values]


def _fixed_paths(parts: Plan) -> list[bytes]:
    """The mount points, and the directories on the way to them."""
    mounted = (part.path for part in parts if part.source is not Source.LINK)
    return sorted({above for path in mounted for above in plan.ancestry(path)})


def _is_file(part: Part, masters_files: set[bytes]) -> bool:
    if part.source is Source.MASTER and part.path.count(b"/") == 1:
        return part.path in masters_files
    return not os.path.isdir(part.path) and os.path.exists(part.path)  # It may be a device.


def _spell(part: Part, is_file: bool) -> bytes:
    """As native/lib/root/view.h reads it."""
    return part.source.value + (b"f=" if is_file else b"d=") + part.path


def _origin(part: Part) -> bytes:
    """The mounter follows no link, but one of the files that name the node often is a link."""
    if part.path in plan.NAME_THE_NODE and part.source is not Source.MASTER:
        return os.path.realpath(part.path)
    return part.target or part.path
