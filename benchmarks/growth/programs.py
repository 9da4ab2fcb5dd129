"""5,000 programs of one elastic job that wait for a slot, which another job holds."""

import subprocess
import time
from pathlib import Path

from benchmarks.daemons import cpu_percents, daemon
from benchmarks.growth import Figures
from benchmarks.product import RUN, RUN_ON_ALL, heavy, on_master, pss_kb
from benchmarks.timing import Failure, call, until

PROGRAMS = 5000
IDLE_SECONDS = 5
AS_ALICE = ("as-user", "alice")


def measure() -> Figures:
    """All that the job adds to the master counts, in its daemons too."""
    line = f"seq {PROGRAMS} | xargs -P {PROGRAMS} -n 1 {heavy('echo')} >marks"
    holder = [*AS_ALICE, *RUN_ON_ALL, "sh", "-c", "touch held; cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE) as holding:
        until(Path("held").exists)
        daemons = [daemon("spooler"), daemon("agent")]
        before, kb_before, start = on_master(), pss_kb(daemons), time.perf_counter()
        job = subprocess.Popen([*AS_ALICE, *RUN, "sh", "-c", line], stdin=subprocess.DEVNULL)
        until(Path("marks").exists)
        until(lambda: f"{PROGRAMS} programs wait" in call("bpspool", "why", "2"))
        yield "programs_queue_s", time.perf_counter() - start
        time.sleep(2)  # Processes give memory back once a wait has turned out to be long.
        added = [*daemons, *(on_master() - before)]
        yield "programs_each_kb", (pss_kb(added) - kb_before) / PROGRAMS
        yield "programs_idle_percent", sum(cpu_percents(added, IDLE_SECONDS))
        start = time.perf_counter()
    if holding.returncode or job.wait() or len(set(Path("marks").read_text().split())) != PROGRAMS:
        raise Failure("not every program ran")
    yield "programs_finish_s", time.perf_counter() - start
