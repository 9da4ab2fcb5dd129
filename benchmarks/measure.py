"""Measures one system from inside its testbed, as root: `measure SYSTEM ROW...`.

Each row has a process of its own, under the row's user, and prints one line of JSON. The rows of
a scene share one process.
"""

import json
import os
import pwd
import shutil
import signal
import sys
import tempfile
from multiprocessing import Process
from typing import NoReturn

from benchmarks import systems
from benchmarks.growth import agents, history, programs, scripts
from benchmarks.product import Bpspool
from benchmarks.rows import LOADED, ROWS, Row
from benchmarks.timing import Failure

GIVE_UP_SECONDS = 300
DRIVERS: dict[str, type] = {
    "bpspool": Bpspool,
    "gridengine": systems.GridEngine,
    "slurm": systems.Slurm,
    "htcondor": systems.HTCondor,
    "hyperqueue": systems.HyperQueue,
    "xargs": systems.Xargs,
    "ssh": systems.Ssh,
}
SCENES = {
    "agents": agents.measure,
    "scripts": scripts.measure,
    "history": history.measure,
    "programs": programs.measure,
}


def give_up(*_: object) -> NoReturn:
    raise Failure(f"no end after {GIVE_UP_SECONDS} s")


def become(name: str) -> None:
    """Enters a fresh folder. Root only watches jobs of alice's, so it works in one of hers."""
    owner = "alice" if name == "root" else name
    os.chdir(tempfile.mkdtemp(dir=f"/home/{owner}"))
    os.chmod(".", 0o755)
    shutil.chown(".", owner, owner)
    if name != "root":
        user = pwd.getpwnam(name)
        os.initgroups(name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        os.environ.update(HOME=user.pw_dir, USER=name, LOGNAME=name)


def alone(system: str, row: Row) -> tuple[str, float]:
    return row.name, getattr(DRIVERS[system](), row.name.removeprefix(LOADED))()


def measure(system: str, row: Row) -> None:
    become(row.user)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(GIVE_UP_SECONDS)
    try:
        for name, value in SCENES[row.scene]() if row.scene else [alone(system, row)]:
            print(json.dumps([name, round(value, 3)]), flush=True)
    except (Failure, OSError, ImportError) as error:
        sys.exit(f"bench: {system} {row.scene or row.name}: {error}")


def main(system: str, *rows: str) -> None:
    for name in rows[:1] if ROWS[rows[0]].scene else rows:
        process = Process(target=measure, args=(system, ROWS[name]))
        process.start()
        process.join()
        if process.exitcode and name == "backlog_s":
            return  # Only loaded rows remain, and they would be measured with no load.


if __name__ == "__main__":
    main(*sys.argv[1:])
