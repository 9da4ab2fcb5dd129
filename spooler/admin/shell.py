"""`bpspool shell`: a shell, or one command, with the classic commands first on PATH."""

import os
from pathlib import Path
from typing import Annotated

import typer

from spooler.admin.link import DialectOption, make_links
from spooler.admin.session import undo_python
from spooler.dialects.registry import QSUB_DIALECTS
from spooler.home import CLIENT
from spooler.model.refusal import Refusal


def shell(
    command: Annotated[list[str] | None, typer.Argument(metavar="[COMMAND]...")] = None,
    dialect: DialectOption = QSUB_DIALECTS[0],
) -> None:
    """Start your shell, or a command, with qsub and its kin on PATH."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "bpspool/commands" / f"{dialect}-{CLIENT.stat().st_ino}"
    make_links(folder, dialect)
    environment = undo_python()
    environment[b"PATH"] = bytes(folder) + b":" + environment.get(b"PATH", os.defpath.encode())
    argv = command or [os.environ.get("SHELL") or "/bin/sh"]
    try:
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        raise Refusal(f"{argv[0]}: {error.strerror}; name a program on PATH") from None
