"""How bpspool is driven: through Grid Engine's commands, as that peer is, and through its own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks import daemons
from benchmarks.autotools import configure_cpu_s
from benchmarks.connections import connect_ms
from benchmarks.dags import Dags
from benchmarks.elastic import XARGS, sweep_s
from benchmarks.pipeline import master_percent, pipeline_mb_s
from benchmarks.remote import exec_ms, round_trip_of, stream_mb_s
from benchmarks.scheduler import HELD, LARGEST_ARRAY, Script
from benchmarks.scheduling import Scheduling
from benchmarks.systems import GridEngine, SlurmDialect
from benchmarks.timing import Failure, call, median, median_ms, seconds, until
from benchmarks.view import View

RUN = ("bpspool", "run")
RUN_ON_ALL = (*RUN, "--slots", "8")
LONG_STREAM_BYTES = 10_000_000_000
BACKLOG = 100_000
BATCH = 500
RANKS = 8


def heavy(program: str) -> str:
    """A copy of a small tool, under a name that is not on the stay list."""
    return shutil.copy(f"/bin/{program}", f"{Path.cwd()}/heavy-{program}")


def expect_copies_to_move() -> None:
    """Or a row would time a program that stayed on the master, and flatter us."""
    Path("probe.sh").write_text(f"#!/bin/sh\necho | {heavy('uname')} -n | cat\n")
    if not call(*RUN, "probe.sh").startswith("node"):
        raise Failure("a heavy program stayed on the master")


def pss_kb(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1000


def on_master() -> set[psutil.Process]:
    """The master also sees the nodes' processes, which have other host names."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if os.path.samefile(f"/proc/{process.pid}/ns/uts", "/proc/self/ns/uts"):
                found.add(process)
    return found


def submit_held(count: int) -> tuple[list[str], float]:
    """The jobs' ids, and the seconds that it took to submit them in batches."""
    from spooler.api import Client, Submission  # Only these rows depend on it.

    jobs: list[str] = []
    with Client() as client:
        start = time.perf_counter()
        for _ in range(count // BATCH):
            batch = [Submission(["/bin/true"], held=True) for _ in range(BATCH)]
            jobs += map(str, client.submit_many(batch))
        taken = time.perf_counter() - start
    if len(set(jobs)) != count:
        raise Failure(f"{count} submits made {len(set(jobs))} jobs")
    return jobs, taken


class Bpspool(GridEngine, SlurmDialect, Scheduling, Dags, View):
    def daemon(self) -> psutil.Process:
        return psutil.Process(json.loads(call("bpspool", "status", "--json"))["spooler"]["pid"])

    def exec_ms(self) -> float:
        expect_copies_to_move()
        return exec_ms(heavy("true"), RUN)

    def fixed_exec_ms(self) -> float:
        return exec_ms(heavy("true"), (*RUN, "--slots", "1"))

    def bare_start_ms(self) -> float:
        return median_ms(lambda: call(sys.executable, "-c", "pass"), 101)

    def run_true_ms(self) -> float:
        return median_ms(lambda: call(*RUN, "true"), 101)

    def bare_configure_cpu_s(self) -> float:
        return configure_cpu_s()

    def configure_cpu_s(self) -> float:
        return configure_cpu_s(RUN)

    def sweep_s(self) -> float:
        expect_copies_to_move()
        return sweep_s(XARGS, heavy("sleep"), RUN)

    def stay_ms(self) -> float:
        def extra() -> float:
            return exec_ms("/bin/true", RUN, rounds=101) - exec_ms("/bin/true", rounds=101)

        return median(extra, 25, least=9)  # Short turns, so that both sides meet the same noise.

    def stream_mb_s(self) -> float:
        expect_copies_to_move()
        return stream_mb_s(heavy("cat"), RUN)

    def connect_ms(self) -> float:
        expect_copies_to_move()
        return connect_ms(RUN)

    def bare_pipeline_mb_s(self) -> float:
        return pipeline_mb_s(heavy("cat"))

    def pipeline_mb_s(self) -> float:
        expect_copies_to_move()
        return pipeline_mb_s(heavy("cat"), RUN_ON_ALL)

    def pipeline_master_percent(self) -> float:
        expect_copies_to_move()
        return master_percent(heavy("cat"), RUN_ON_ALL)

    def stream_growth_mb(self) -> float:
        """The peak of all hosts together, over their peak in the stream's first tenth."""
        expect_copies_to_move()
        stream = round_trip_of(LONG_STREAM_BYTES, heavy("cat"))
        Path("stream.sh").write_text(f"#!/bin/sh\ntouch started\n{stream}\n")
        samples = []
        with subprocess.Popen(["as-user", "alice", *RUN, "stream.sh"]) as job:
            while job.poll() is None:
                if Path("started").exists():
                    samples.append(pss_kb(list(psutil.process_iter())))
                time.sleep(0.25)
        if job.returncode:
            raise Failure("the stream lost bytes")
        return (max(samples) - max(samples[: 2 + len(samples) // 10])) / 1000

    def waiting_kb(self) -> float:
        """Every process that the job adds to the master, `bpspool run` too, but the shell."""
        Path("wait.sh").write_text(
            f"#!/bin/sh\nexec 2>/dev/null\necho $$ >shell\n{heavy('sleep')} 60\nexit 0\n"
        )
        before = on_master()

        def moved() -> list[psutil.Process]:
            named = {p for p in psutil.process_iter(["name"]) if p.info["name"] == "heavy-sleep"}
            return list(named - on_master())

        with subprocess.Popen(
            ["as-user", "alice", *RUN, "wait.sh"], stdin=subprocess.DEVNULL
        ) as job:
            until(lambda: bool(moved()) or job.poll() is not None)
            if job.returncode is not None:
                raise Failure("the waiting script's program did not run on a node")
            time.sleep(2)  # Processes give memory back once a wait has turned out to be long.
            shell = int(Path("shell").read_text())
            cost = pss_kb([process for process in on_master() - before if process.pid != shell])
            moved()[0].terminate()
        return cost

    def api_submits_per_s(self) -> float:
        def rate() -> float:
            jobs, taken = submit_held(HELD)
            self.remove(jobs)
            return HELD / taken

        return median(rate, 5)

    def gaps_per_s(self) -> float:
        script = Script("echo $SGE_TASK_ID")
        job = self.submit(script, held=True, tasks=BACKLOG)
        call("qdel", job, "-t", f"1-{BACKLOG}:2")
        start = time.perf_counter()
        call(*self.release, job)
        until(lambda: script.runs() >= LARGEST_ARRAY)
        rate = script.runs() / (time.perf_counter() - start)
        self.remove([job])
        ran = list(map(int, script.marks.read_text().split()))
        if len(set(ran)) < len(ran) or any(task % 2 for task in ran):
            raise Failure("a task ran twice, or though it was deleted")
        return rate

    def million_ms(self) -> float:
        jobs: list[str] = []
        script = Script()
        taken = median_ms(lambda: jobs.append(self.submit(script, held=True, tasks=10**6)), 5)
        self.remove(jobs)
        return taken

    def mpi_ms(self) -> float:
        return self._hello("mpirun.openmpi", *self.qsub, "-sync", "y", "-pe", "mpi", str(RANKS))

    def bare_mpi_ms(self) -> float:
        return self._hello(f"mpirun.openmpi --oversubscribe -np {RANKS}")

    def _hello(self, mpirun: str, *via: str) -> float:
        call("mpicc.openmpi", "-O2", "-o", "hello", str(Path(__file__).with_name("hello.c")))

        def once() -> float:
            script = Script(f"{mpirun} ./hello")
            taken = seconds(lambda: call(*via, script.path))
            if script.marks.read_text() != f"hello from one of {RANKS}\n" * RANKS:
                raise Failure(f"not all {RANKS} ranks said hello")
            return taken

        return 1000 * median(once, 9)

    def backlog_s(self) -> float:
        return submit_held(BACKLOG)[1]

    def condor_q_s(self) -> float:
        def once() -> None:
            if call("condor_q", "-nobatch").count("\n") < BACKLOG:
                raise Failure(f"condor_q lists fewer than {BACKLOG} jobs")

        return median(lambda: seconds(once), 3, 1)

    def memory_mb(self) -> float:
        return self.daemon().memory_info().rss / 1e6

    def restart_s(self) -> float:
        """From kill -9 until a new spooler has answered a qstat."""
        daemons.kill_spooler()
        taken = seconds(daemons.start)
        if call("qstat", "-u", "bob").count("\n") < BACKLOG:
            raise Failure("the restart lost jobs")
        return taken
