"""`bpspool shell`: a shell, or one command, with the classic commands first on PATH."""

import os
from pathlib import Path
from typing import Annotated

import typer

from spooler.admin.link import DRMAA, DialectOption, make_links
from spooler.admin.run_client import undo_python
from spooler.dialects.registry import QSUB_DIALECTS
from spooler.home import CLIENT
from spooler.model.refusal import Refusal


def shell(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COMMAND]...", help="What to run; by default your shell."),
    ] = None,
    dialect: DialectOption = QSUB_DIALECTS[0],
) -> None:
    """Start a shell or a command with qsub and its kin on PATH.

    These are bpspool's versions of other schedulers' commands. Each family is a dialect. HTCondor's
    and BProc's are always included. `bpspool link` installs them for good.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "bpspool/commands" / f"{dialect}-{CLIENT.stat().st_ino}"
    make_links(folder, dialect)
    environment = undo_python()
    environment[b"PATH"] = bytes(folder) + b":" + environment.get(b"PATH", os.defpath.encode())
    environment[b"DRMAA_LIBRARY_PATH"] = bytes(folder / DRMAA)
    if dialect == "gridengine":  # Clients take these for the sign that Grid Engine is there.
        environment.setdefault(b"SGE_ROOT", bytes(folder))
        environment.setdefault(b"SGE_CELL", b"default")
    argv = command or [os.environ.get("SHELL") or "/bin/sh"]
    try:
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        raise Refusal(f"{argv[0]}: {error.strerror}; name a program on PATH") from None
