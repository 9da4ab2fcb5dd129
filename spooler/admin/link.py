"""`bpspool link`: puts the classic commands in a folder."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from spooler.dialects.registry import QSUB_DIALECTS, linked_names
from spooler.home import CLIENT
from spooler.model.refusal import Refusal

HIDDEN = ".bpspool"
DRMAA = "libdrmaa.so"
DialectOption = Annotated[
    str,
    typer.Option(
        metavar="|".join(QSUB_DIALECTS),
        help="Whose qsub and qstat to give; slurm adds sbatch and its kin.",
    ),
]


def link(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder that is, or will be, on your PATH.")
    ],
    dialect: DialectOption = QSUB_DIALECTS[0],
) -> None:
    """Put qsub, qstat and the other classic commands in a folder.

    These are bpspool's versions of other schedulers' commands, and libdrmaa.so. Each family is a
    dialect. HTCondor's and BProc's are always included.
    """
    count = make_links(folder, dialect)
    print(f"bpspool: {count} commands are in {folder}; put it on PATH", file=sys.stderr)


def make_links(folder: Path, dialect: str) -> int:
    """DIR/qsub leads to DIR/.bpspool/DIALECT/qsub, from which the client learns its dialect."""
    if dialect not in QSUB_DIALECTS:
        raise Refusal(f"there is no dialect {dialect!r}; choose {' or '.join(QSUB_DIALECTS)}")
    commands = linked_names(dialect)
    names = dict.fromkeys(commands, CLIENT)
    names |= dict.fromkeys((DRMAA, f"{DRMAA}.1"), CLIENT.with_name(DRMAA))
    for name in names:
        if os.path.lexists(folder / name) and not _is_ours(folder / name):
            raise Refusal(f"{folder / name} is another program; choose an empty folder")
    (folder / HIDDEN / dialect).mkdir(parents=True, exist_ok=True)
    for name, target in names.items():
        _point(folder / HIDDEN / dialect / name, target)
        _point(folder / name, Path(HIDDEN, dialect, name))
    for other in folder.iterdir():
        if _is_ours(other) and other.name not in names:
            other.unlink()
    return len(commands)


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parts[:1] == (HIDDEN,)


def _point(path: Path, target: Path) -> None:
    fresh = path.with_name(f".{path.name}.{os.getpid()}")
    fresh.symlink_to(target)
    fresh.replace(path)
