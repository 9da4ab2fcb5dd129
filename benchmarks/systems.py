"""How each peer is driven."""

import importlib
import os
import re
import subprocess
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import elastic
from benchmarks.dags import Dags
from benchmarks.remote import exec_ms, stream_mb_s
from benchmarks.scheduler import HELD, Runner, Script, Spooler
from benchmarks.timing import call, median_ms, seconds, until
from benchmarks.view import Sshfs


class GridEngine(Spooler):
    status, release, cancel = ("qstat",), ("qrls",), ("qdel",)
    daemon_name = "sge_qmaster"
    qsub = ("qsub", "-terse", "-cwd", "-S", "/bin/sh", "-o", "/dev/null", "-j", "y")

    def submit(self, script: Script, held: bool = False, after: str = "", tasks: int = 0) -> str:
        options = ["-h"] if held else []
        options += ["-hold_jid", after] if after else []
        options += ["-t", f"1-{tasks}"] if tasks else []
        return call(*self.qsub, *options, script.path).strip().partition(".")[0]

    def submit_and_wait(self, script: Script) -> None:
        call(*self.qsub, "-sync", "y", script.path)


class Slurm(Spooler):
    status, release, cancel = ("squeue",), ("scontrol", "release"), ("scancel",)
    daemon_name = "slurmctld"
    sbatch = ("sbatch", "--parsable", "--output=/dev/null")

    def submit(self, script: Script, held: bool = False, after: str = "", tasks: int = 0) -> str:
        options = ["--hold"] if held else []
        options += [f"--dependency=afterok:{after}"] if after else []
        options += [f"--array=1-{tasks}"] if tasks else []
        return call(*self.sbatch, *options, script.path).strip()

    def submit_and_wait(self, script: Script) -> None:
        call(*self.sbatch, "--wait", script.path)

    def exec_ms(self) -> float:
        job = re.findall(r"allocation (\d+)", call("sh", "-c", "salloc --no-shell 2>&1"))[0]
        taken = exec_ms(f"srun --jobid={job} true")
        self.remove([job])
        return taken

    def sbatch_ms(self) -> float:
        return self.submit_ms()

    def squeue_ms(self) -> float:
        return self.status_ms()

    def squeue_one_ms(self) -> float:
        job = self.submit(Script(), held=True)
        taken = median_ms(lambda: call("squeue", "-j", job), 51)
        self.remove([job])
        return taken

    def srun_ms(self) -> float:
        return exec_ms("srun true", ("salloc", "--quiet"))


class SlurmDialect:
    """bpspool, driven exactly as Slurm is."""

    @staticmethod
    def _as_slurm() -> Slurm:
        folder = Path("slurm").absolute()
        call("bpspool", "link", str(folder), "--dialect", "slurm")
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"  # Each row has its own process.
        return Slurm()

    def sbatch_ms(self) -> float:
        return self._as_slurm().sbatch_ms()

    def squeue_ms(self) -> float:
        return self._as_slurm().squeue_ms()

    def squeue_one_ms(self) -> float:
        return self._as_slurm().squeue_one_ms()

    def srun_ms(self) -> float:
        return self._as_slurm().srun_ms()


class HTCondor(Spooler, Dags):
    status, release, cancel = ("condor_q", "-nobatch"), ("condor_release",), ("condor_rm",)
    daemon_name = "condor_schedd"

    def describe(self, script: Script, *lines: str, tasks: int = 0) -> str:
        return "\n".join(
            [
                f"executable = {script.path}",
                "should_transfer_files = NO",
                "request_memory = 32",
                "request_disk = 1024",
                *lines,
                f"queue {tasks or 1}\n",
            ]
        )

    def submit(self, script: Script, held: bool = False, after: str = "", tasks: int = 0) -> str:
        description = self.describe(script, f"hold = {held}", tasks=tasks)
        return call("condor_submit", "-terse", stdin=description).partition(".")[0]

    def submit_and_wait(self, script: Script) -> None:
        call("condor_submit", stdin=self.describe(script, f"log = {script.path}.log"))
        call("condor_wait", f"{script.path}.log")

    def hold_many(self, script: Script) -> list[str]:
        return [self.submit(script, held=True, tasks=HELD)]

    def run_chain(self, scripts: list[Script]) -> None:
        dag = Path(f"{scripts[0].path}.dag")
        for script in scripts:
            Path(f"{script.path}.sub").write_text(self.describe(script))
        dag.write_text(
            "".join(
                [f"JOB n{i} {s.path}.sub\n" for i, s in enumerate(scripts)]
                + [f"PARENT n{i - 1} CHILD n{i}\n" for i in range(1, len(scripts))]
            )
        )
        job = re.findall(r"cluster (\d+)", call("condor_submit_dag", str(dag)))[0]
        until(lambda: scripts[-1].runs() > 0)
        self.wait(job)


class HyperQueue(Runner):
    """Driven through its Python package, which has no commands and no held jobs."""

    def __init__(self) -> None:
        self.package: Any = importlib.import_module("hyperqueue")
        self.client: Any = self.package.Client(os.environ["HQ_SERVER_DIR"])

    def submit(self, scripts: list[Script], chained: bool = False) -> object:
        job = self.package.Job()
        for script in scripts:
            job.program(
                [script.path], stdout=None, stderr=None, deps=job.tasks[-1:] if chained else []
            )
        return self.client.submit(job)

    def wait(self, job: object) -> None:
        # wait_for_jobs() looks once a second; forget() works as soon as the job has ended.
        def ended() -> bool:
            try:
                self.client.forget(job)
            except Exception:
                return False
            return True

        until(ended)

    def ways_to_run_one(self) -> list[Callable[[Script], object]]:
        return [lambda script: self.wait(self.submit([script]))]

    def run_array(self, script: Script, tasks: int) -> None:
        self.wait(self.submit([script] * tasks))

    def run_chain(self, scripts: list[Script]) -> None:
        self.wait(self.submit(scripts, chained=True))

    def sweep_s(self) -> float:
        job = self.package.Job()
        for _ in range(elastic.PROGRAMS):
            job.program(["/bin/sleep", str(elastic.SECONDS)], stdout=None, stderr=None)
        return seconds(lambda: self.wait(self.client.submit(job)))

    def api_submits_per_s(self) -> float:
        script = Script()
        jobs: list[object] = []
        taken = seconds(lambda: jobs.extend(self.submit([script]) for _ in range(HELD)))
        for job in jobs:
            self.wait(job)
        script.expect(HELD)
        return HELD / taken


class Xargs(Runner):
    """The limit: the same scripts, 8 at a time, with no scheduler."""

    def ways_to_run_one(self) -> list[Callable[[Script], object]]:
        return [lambda script: call(script.path)]

    def run_array(self, script: Script, tasks: int) -> None:
        call("xargs", "-P", "8", "-n", "1", script.path, stdin="x\n" * tasks)

    def run_chain(self, scripts: list[Script]) -> None:
        call("xargs", "-n", "1", "sh", stdin="\n".join(script.path for script in scripts))

    def sweep_s(self) -> float:
        return elastic.sweep_s(elastic.XARGS, "/bin/sleep")


class Ssh(Sshfs):
    """Over an open ControlMaster connection, which ends with the testbed."""

    @cached_property
    def ssh(self) -> str:
        command = f"ssh -S {Path.cwd()}/control master"
        subprocess.run([*command.split(), "-M", "-N", "-f"], check=True, stdout=subprocess.DEVNULL)
        return command

    def exec_ms(self) -> float:
        return exec_ms(f"{self.ssh} true")

    def stream_mb_s(self) -> float:
        return stream_mb_s(f"{self.ssh} cat")

    def sweep_s(self) -> float:
        parallel = f"parallel --will-cite -j {elastic.SLOTS} --sshlogin '{self.ssh}'"
        return elastic.sweep_s(parallel, "/bin/sleep")
