"""`bpspool backup`: copies the store while jobs run."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.store.errors import Damaged, diagnose
from spooler.store.recovery import check_copy, check_present
from spooler.store.schema import connect_to_read


def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
) -> None:
    """Copy the queue, the history and the keys to a file.

    Jobs run on meanwhile. Keep the file secret, since its keys admit nodes to the cluster.
    """
    home = Home.find()
    store = home.store
    check_present(store, home.agent)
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
        check_copy(partial)  # A sound backup must not give way to a damaged one.
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except Damaged as damage:
        raise Damaged(store, damage.cause) from None
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, sqlite3.DatabaseError) and isinstance(
            found := diagnose(store, error), Damaged
        ):
            raise found from None
        cause = error.strerror if isinstance(error, OSError) else error
        raise Refusal(f"cannot write {target}: {cause}; choose another place") from None
    finally:
        partial.unlink(missing_ok=True)
