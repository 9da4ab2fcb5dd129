"""The rows that every scheduler has. Each job leaves a mark, and a wrong count is a failure."""

import random
import re
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from benchmarks.timing import ROW_SECONDS, Failure, call, median, median_ms, seconds, until

CHAIN = 8
HELD = 2000
WARM_UP = 2000  # Enough jobs to fill the caches of fixed size, which are no job's cost.
LARGEST_ARRAY = 3000


class Script:
    """A trivial job that appends one line to its own file."""

    def __init__(self, line: str = "echo") -> None:
        folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.marks = folder / "marks"
        self.marks.touch()
        self.path = str(folder / "job.sh")
        Path(self.path).write_text(f"#!/bin/sh\n{line} >>{self.marks}\n")
        Path(self.path).chmod(0o755)

    def runs(self) -> int:
        return self.marks.read_bytes().count(b"\n")

    def expect(self, runs: int) -> None:
        if self.runs() != runs:
            raise Failure(f"a job ran {self.runs()} times, not {runs}")


class Runner(ABC):
    """Each abstract method returns when its jobs are known to have finished."""

    @abstractmethod
    def run_array(self, script: Script, tasks: int) -> None: ...

    @abstractmethod
    def run_chain(self, scripts: list[Script]) -> None: ...

    @abstractmethod
    def ways_to_run_one(self) -> list[Callable[[Script], object]]: ...

    def round_trip_ms(self) -> float:
        pauses = random.Random(0)

        def one(run: Callable[[Script], object]) -> float:
            script = Script()
            time.sleep(pauses.random())  # Or every submit falls at one phase of a 1 s cycle.
            taken = seconds(lambda: run(script))
            script.expect(1)
            return taken

        return 1000 * min(median(partial(one, run), 15, 5) for run in self.ways_to_run_one())

    def hop_ms(self) -> float:
        def one() -> float:
            scripts = [Script("date +%s%N") for _ in range(CHAIN)]
            self.run_chain(scripts)
            for script in scripts:
                script.expect(1)
            stamps = [int(script.marks.read_text()) for script in scripts]
            if stamps != sorted(stamps):
                raise Failure("a chain ran out of order")
            return (stamps[-1] - stamps[0]) / (CHAIN - 1) / 1e6

        return median(one, 9, 1)

    def array_per_s(self) -> float:
        def rate(tasks: int) -> float:
            script = Script()
            taken = seconds(lambda: self.run_array(script, tasks))
            script.expect(tasks)
            return tasks / taken

        tasks = 24
        while tasks < LARGEST_ARRAY:
            found = rate(tasks)
            if tasks / found > 0.7 * ROW_SECONDS:
                return found
            tasks = int(found * ROW_SECONDS)
        return median(lambda: rate(LARGEST_ARRAY), 3, 1)


class Spooler(Runner):
    """A scheduler that is driven by commands."""

    status: tuple[str, ...]
    release: tuple[str, ...]
    cancel: tuple[str, ...]
    daemon_name: str  # Of the process that holds the queue.

    @abstractmethod
    def submit(self, script: Script, held: bool = False, after: str = "", tasks: int = 0) -> str:
        """Return the job's id."""

    @abstractmethod
    def submit_and_wait(self, script: Script) -> None: ...

    def listed(self) -> list[str]:
        return re.findall(r"^ *(\d+)", call(*self.status), re.MULTILINE)

    def wait(self, *jobs: str) -> None:
        until(lambda: set(jobs).isdisjoint(self.listed()))

    def remove(self, jobs: list[str]) -> None:
        call(*self.cancel, *jobs)
        self.wait(*jobs)

    def daemon(self) -> psutil.Process:
        named = (p for p in psutil.process_iter(["name"]) if p.info["name"] == self.daemon_name)
        return min(named, key=lambda process: process.pid)

    def hold_singly(self, script: Script, count: int) -> list[str]:
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda _: self.submit(script, held=True), range(count)))

    def hold_many(self, script: Script) -> list[str]:
        return self.hold_singly(script, HELD)

    def ways_to_run_one(self) -> list[Callable[[Script], object]]:
        return [self.submit_and_wait, lambda script: self.wait(self.submit(script))]

    def run_array(self, script: Script, tasks: int) -> None:
        job = self.submit(script, tasks=tasks)
        until(lambda: script.runs() >= tasks)
        self.wait(job)

    def run_chain(self, scripts: list[Script]) -> None:
        jobs = [self.submit(scripts[0], held=True)]
        for script in scripts[1:]:
            jobs.append(self.submit(script, after=jobs[-1]))
        call(*self.release, jobs[0])
        until(lambda: scripts[-1].runs() > 0)
        self.wait(*jobs)

    def held_job_kb(self) -> float:
        """Comes first, or the daemon would use again what earlier rows had freed."""
        script, daemon = Script(), self.daemon()
        jobs = self.hold_singly(script, WARM_UP)
        before = daemon.memory_info().rss
        jobs += self.hold_singly(script, HELD)
        growth = daemon.memory_info().rss - before
        if not set(jobs) <= set(self.listed()):
            raise Failure("a held job is not listed")
        self.remove(jobs)
        return growth / HELD / 1000

    def submit_ms(self) -> float:
        script = Script()
        jobs: list[str] = []
        taken = median_ms(lambda: jobs.append(self.submit(script, held=True)), 51)
        if not set(jobs) <= set(self.listed()):
            raise Failure("a held job is not listed")
        self.remove(jobs)
        script.expect(0)
        return taken

    def status_ms(self) -> float:
        jobs = self.hold_many(Script())
        if len(self.listed()) < HELD:
            raise Failure(f"{self.status[0]} lists fewer than {HELD} held jobs")
        taken = median_ms(lambda: call(*self.status), 15)
        self.remove(jobs)
        return taken
