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
DialectOption = Annotated[
    str, typer.Option(metavar="|".join(QSUB_DIALECTS), help="Whose qsub and qstat to give.")
]


def link(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    dialect: DialectOption = QSUB_DIALECTS[0],
) -> None:
    """Put qsub, qstat, bpsh and the other classic commands in a folder."""
    count = make_links(folder, dialect)
    print(f"bpspool: {count} commands are in {folder}; put it on PATH", file=sys.stderr)


def make_links(folder: Path, dialect: str) -> int:
    """DIR/qsub leads to DIR/.bpspool/DIALECT/qsub, from which the client learns its dialect."""
    if dialect not in QSUB_DIALECTS:
        raise Refusal(f"there is no dialect {dialect!r}; choose {' or '.join(QSUB_DIALECTS)}")
    names = linked_names(dialect)
    for name in names:
        if os.path.lexists(folder / name) and not _is_ours(folder / name):
            raise Refusal(f"{folder / name} is another program; choose an empty folder")
    (folder / HIDDEN / dialect).mkdir(parents=True, exist_ok=True)
    for name in names:
        _point(folder / HIDDEN / dialect / name, CLIENT)
        _point(folder / name, Path(HIDDEN, dialect, name))
    for other in folder.iterdir():
        if _is_ours(other) and other.name not in names:
            other.unlink()
    return len(names)


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parts[:1] == (HIDDEN,)


def _point(path: Path, target: Path) -> None:
    fresh = path.with_name(f".{path.name}.{os.getpid()}")
    fresh.symlink_to(target)
    fresh.replace(path)
