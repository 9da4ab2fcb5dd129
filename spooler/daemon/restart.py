"""Starts the spooler afresh in its own process, so that nobody else need watch over it.

It keeps its pid and its lock. The news of the crash travels in memory, as the disk may be full.
"""

import os
import sys
from typing import NoReturn

from msgspec import msgpack

from nodeagent.protocol.system_calls import memfd_create
from spooler.daemon.faults import Crash

_DESCRIPTORS = "BPSPOOL_RESTART"


def restart(lock: int, crash: Crash) -> NoReturn:
    try:
        news = memfd_create("crash")
        os.write(news, msgpack.encode(crash))
        os.set_inheritable(news, True)
        os.set_inheritable(lock, True)
        argv = [sys.executable, *sys.orig_argv[1:]]
        os.execve(argv[0], argv, os.environ | {_DESCRIPTORS: f"{lock} {news}"})
    finally:
        os._exit(os.EX_SOFTWARE)  # A state that may be half changed must not serve on.


def inheritance() -> tuple[int, Crash] | None:
    """The lock and the crash, if this start follows one."""
    if _DESCRIPTORS not in os.environ:
        return None
    lock, news = map(int, os.environ.pop(_DESCRIPTORS).split())
    os.set_inheritable(lock, False)
    with open(news, "rb") as file:
        file.seek(0)
        return lock, msgpack.decode(file.read(), type=Crash)
