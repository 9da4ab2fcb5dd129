"""The spooler's process: `python -m spooler.daemon`, as `bpspool up` starts it."""

import argparse
import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from logging.handlers import RotatingFileHandler

from spooler.daemon.faults import Crash
from spooler.daemon.restart import inheritance, restart
from spooler.daemon.service import Service
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.store.errors import Damaged, diagnosed
from spooler.store.recovery import check_present
from spooler.store.upgrade import OldTasks, refuse_old_tasks

LOG_BYTES = 10 << 20
OLD_LOGS = 4


async def serve(home: Home, listen: str | None, lock: int, last_crash: Crash | None) -> None:
    gc.disable()  # Loading makes many objects, and no garbage.
    service = Service(home, listen, last_crash, partial(restart, lock))
    gc.freeze()
    gc.set_threshold(20_000, 2, 700)  # A large middle generation would stall every caller.
    gc.enable()
    spooler = service.spooler
    await service.clients.listen()
    work = spooler.tidy(), spooler.outbox.deliver(), spooler.check_store()
    chores = [asyncio.create_task(chore) for chore in work]
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    logging.info("serving %d jobs on %s", len(spooler.state.jobs), spooler.port.endpoint)
    _say("ready")
    _tell_systemd()
    await stop.wait()
    for chore in chores:
        chore.cancel()
    spooler.save_usage()
    spooler.engine.settle()
    spooler.engine.store.close()
    logging.info("stopped")
    os._exit(0)  # Like a crash, so that waiting clients call again and their jobs are left alone.


def _say(line: str) -> None:
    with suppress(BrokenPipeError):  # After a restart, the `bpspool up` that listened has gone.
        os.write(1, os.fsencode(f"{line}\n"))


def _tell_systemd() -> None:
    """`systemctl start` waits for this."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)


def _open_log(home: Home) -> None:
    log = RotatingFileHandler(home.path / "spooler.log", "a", LOG_BYTES, OLD_LOGS, "utf-8")
    logging.basicConfig(handlers=[log], level=logging.INFO, format="%(asctime)s %(message)s")
    logging.raiseExceptions = False  # A full disk is reported to those who submit.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m spooler.daemon", description=__doc__)
    parser.add_argument("listen", nargs="?", metavar="ADDRESS:PORT")
    parser.add_argument("--end-old-tasks", action="store_true")
    given = parser.parse_args()
    home = Home.find()
    os.umask(0o077)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        inherited = inheritance()
        if not inherited and home.pid("spooler") is not None:
            raise Refusal(f"a spooler already runs in {home.path}")
        check_present(home.store, home.agent)
        if not given.end_old_tasks:
            refuse_old_tasks(home.store)
        with diagnosed(home.store):
            lock, last_crash = inherited or (home.lock("spooler"), None)
            home.sign(lock, os.getpid())
            _open_log(home)
            asyncio.run(serve(home, given.listen, lock, last_crash))
    except PermissionError as error:
        cure = f"give {home.path} and its files to the spooler's user, uid {os.getuid()}"
        _say(f"{error.filename}: {error.strerror}; {cure}" if error.filename else str(error))
        sys.exit(1)
    except (Refusal, OSError) as error:
        _say(str(error))
        if logging.root.handlers:
            logging.error("cannot start: %s", error)
        sys.exit(os.EX_DATAERR if isinstance(error, Damaged | OldTasks) else 1)


main()
