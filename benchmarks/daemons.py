"""Finds, watches and restarts the spooler and the master's agent."""

import os
import time

import psutil

from benchmarks.timing import Failure, call
from spooler.home import Home


def daemon(name: str) -> psutil.Process:
    """The "spooler" or the "agent". Only root may look."""
    if pid := Home.find().pid(name):
        return psutil.Process(pid)
    raise Failure(f"the {name} is not running")


def cpu_percents(processes: list[psutil.Process], seconds: float) -> list[float]:
    """Of one core, over all the threads of each."""
    for process in processes:
        process.cpu_percent()
    time.sleep(seconds)
    return [process.cpu_percent() for process in processes]


def kill_spooler() -> None:
    spooler = daemon("spooler")
    spooler.kill()
    spooler.wait()


def start() -> None:
    """Returns when a new spooler has answered a qstat."""
    call("bpspool", "up", "--slots", "0", "--listen", os.environ["TESTBED_LISTEN"])
    call("qstat")
