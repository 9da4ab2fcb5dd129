"""2,000 scripts that wait on the master at once, each for one program that has moved to a node."""

import fcntl
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.daemons import cpu_percents, daemon
from benchmarks.growth import Figures
from benchmarks.product import heavy, on_master, pss_kb
from benchmarks.systems import GridEngine
from benchmarks.timing import Failure, call, until
from spooler.api import Client

SCRIPTS = 2000
IDLE_SECONDS = 5


def measure() -> Figures:
    """Each program waits for a lock that is held here, and then says where it ran."""
    Path("wait.sh").write_text(
        "#!/bin/sh\n"
        f"node=$({heavy('flock')} --shared --no-fork gate /bin/uname -n 2>&1 || echo status $?)\n"
        'echo "$SGE_TASK_ID $(cat /proc/sys/kernel/hostname)" $node >>marks\n'
    )
    gate = Path("gate").open("w")  # noqa: SIM115 (Closing it opens the gate.)
    fcntl.flock(gate, fcntl.LOCK_EX)
    daemons = [daemon("spooler"), daemon("agent")]
    before, kb_before = on_master(), pss_kb(daemons)

    def waiting() -> int:
        time.sleep(0.2)
        named = [p for p in psutil.process_iter(["name"]) if p.info["name"] == "heavy-flock"]
        return len(set(named) - on_master()) if len(named) >= 2 * SCRIPTS else 0  # With ghosts.

    start = time.perf_counter()
    said = call("as-user", "alice", *GridEngine.qsub, "-t", f"1-{SCRIPTS}", "wait.sh")
    until(lambda: waiting() >= SCRIPTS or Path("marks").exists())
    yield "scripts_start_s", time.perf_counter() - start
    time.sleep(2)  # Processes give memory back once a wait has turned out to be long.
    total = pss_kb([*daemons, *(on_master() - before)]) - kb_before
    yield "scripts_total_mb", total / 1000
    yield "scripts_each_kb", total / SCRIPTS
    yield "scripts_idle_percent", sum(cpu_percents(daemons, IDLE_SECONDS))
    if Path("marks").exists():
        raise Failure("a script did not wait")
    start = time.perf_counter()
    gate.close()
    (job,) = Client().wait(int(said.partition(".")[0]))
    taken = time.perf_counter() - start
    marks = Counter(line.rstrip("0123456789") for line in Path("marks").read_text().splitlines())
    marks.subtract(f"{task} master node" for task in range(1, SCRIPTS + 1))
    if job.failed or any(marks.values()):
        odd = list(+marks)
        raise Failure(f"{job.failed} scripts failed, and {len(odd)} left a wrong mark: {odd[:3]}")
    yield "scripts_finish_s", taken
