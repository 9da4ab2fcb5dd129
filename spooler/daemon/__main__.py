"""The spooler's process: `python -m spooler.daemon [ADDRESS:PORT]`, as `bpspool up` starts it."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from logging.handlers import RotatingFileHandler

from spooler.daemon.clients import Clients
from spooler.daemon.spooler import Spooler
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.store.schema import StoreError

LOG_BYTES = 10 << 20
OLD_LOGS = 4


async def serve(home: Home, listen: str | None) -> None:
    gc.disable()  # Loading makes many objects, and no garbage.
    spooler = Spooler(home, listen)
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    gc.enable()
    clients = Clients(spooler)
    await clients.listen()
    chores = [asyncio.create_task(chore) for chore in (spooler.tidy(), spooler.outbox.deliver())]
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    logging.info("serving %d jobs on %s", len(spooler.state.jobs), spooler.port.endpoint)
    print("ready", flush=True)
    await stop.wait()
    for chore in chores:
        chore.cancel()
    spooler.save_usage()
    spooler.engine.settle()
    logging.info("stopped")
    os._exit(0)  # Like a crash, so that waiting clients call again and their jobs are left alone.


def main() -> None:
    home = Home.find()
    os.umask(0o077)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        if home.pid("spooler") is not None:
            raise Refusal(f"a spooler already runs in {home.path}")
        home.sign(home.lock("spooler"), os.getpid())
        log = RotatingFileHandler(home.path / "spooler.log", "a", LOG_BYTES, OLD_LOGS, "utf-8")
        logging.basicConfig(handlers=[log], level=logging.INFO, format="%(asctime)s %(message)s")
        logging.raiseExceptions = False  # A full disk is reported to those who submit.
        asyncio.run(serve(home, sys.argv[1] if sys.argv[1:] else None))
    except PermissionError as error:
        cure = f"give {home.path} and its files to the spooler's user, uid {os.getuid()}"
        print(
            f"{error.filename}: {error.strerror}; {cure}" if error.filename else error, flush=True
        )
        sys.exit(1)
    except (Refusal, StoreError, OSError) as error:
        print(error, flush=True)
        sys.exit(1)


main()
