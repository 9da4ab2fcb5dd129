"""`bpspool backup`: copies the store while jobs run."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.store.schema import connect_to_read


def backup(target: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the queue, the history and the keys to a file, as of one moment."""
    store = Home.find().store
    if not os.access(store, os.R_OK | os.W_OK):
        raise Refusal(f"cannot read {store}; run this on the master, as the spooler's user")
    if target.is_dir():
        target /= store.name
    if target.exists() and not target.is_file():
        raise Refusal(f"{target} is a device or a pipe; name an ordinary file")
    target = Path(os.path.realpath(target))
    if target.exists() and target.samefile(store):
        raise Refusal(f"{target} is the store itself; name another file")
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        partial.touch(0o600, exist_ok=False)
        with closing(connect_to_read(store)) as source, closing(sqlite3.connect(partial)) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        partial.replace(target)
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Refusal(f"cannot write {target}: {cause}; choose another place") from None
    finally:
        partial.unlink(missing_ok=True)
