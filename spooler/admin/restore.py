"""`bpspool restore`: checks a backup, and puts it in the store's place."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.store import recovery
from spooler.store.errors import Damaged


def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `bpspool backup`.")],
) -> None:
    """Go back to a backup of the queue, the history and the keys.

    Stop the spooler first. The store, which is the file that holds these, is set aside and not
    deleted.
    """
    home = Home.find()
    if source.is_dir():  # As `bpspool backup FOLDER` names it.
        source /= home.store.name
    if not source.is_file():
        raise Refusal(f"{source} is not a file; name one that `bpspool backup` made")
    os.umask(0o022)
    home.make()
    if not os.access(home.path, os.W_OK):
        raise Refusal(f"cannot write in {home.path}; run this as root, or as the spooler's user")
    if home.pid("spooler") is not None:
        raise Refusal("the spooler is running; stop it first, with `bpspool down` or systemctl")
    owner = (home.store if home.store.exists() else home.path).stat()
    lock = home.lock("spooler")  # No spooler starts meanwhile.
    _give_to(owner, lock)
    with tempfile.TemporaryDirectory(prefix="restoring-", dir=home.path) as folder:
        copy = Path(folder, home.store.name)
        _copy_and_check(source, copy)
        _give_to(owner, copy)
        kept = _set_aside(home)
        copy.replace(home.store)
    where = f"; the store that it replaces is in {kept}" if kept else ""
    print(f"bpspool: restored {source}{where}; now start the spooler", file=sys.stderr)


def _copy_and_check(source: Path, copy: Path) -> None:
    """A store that was set aside has its latest changes in the file beside it."""
    log, log_copy = recovery.side_files(source)[0], recovery.side_files(copy)[0]
    try:
        shutil.copyfile(source, copy)
        if log.exists() and not recovery.is_backup(source):
            shutil.copyfile(log, log_copy)
    except OSError as error:
        raise Refusal(
            f"cannot copy {source} into {copy.parent.parent}: {error.strerror}; nothing has changed"
        ) from None
    try:
        recovery.check_copy(copy)
    except Refusal as refusal:
        if isinstance(refusal, Damaged):
            raise Refusal(f"{source} {refusal.cause}; choose another backup") from None
        raise Refusal(str(refusal).replace(str(copy), str(source))) from None
    copy.chmod(0o600)
    with copy.open("rb") as file:
        os.fsync(file.fileno())


def _give_to(owner: os.stat_result, file: Path | int) -> None:
    if os.getuid() == 0:
        os.chown(file, owner.st_uid, owner.st_gid)


def _set_aside(home: Home) -> Path | None:
    files = [file for file in (home.store, *recovery.side_files(home.store)) if file.exists()]
    if not files:
        return None
    kept = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=home.path))
    for file in files:
        file.replace(kept / file.name)
    return kept
