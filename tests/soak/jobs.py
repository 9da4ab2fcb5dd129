"""The soak's jobs: submitting them, and comparing their own notes with the history."""

import random
import shutil
from collections import Counter
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from spooler.api import JobState
from tests.testbed import USERS

CARELESS = ("background", "pipeline", "forgiven", "substitution", "crowd")  # Of careless.sh.
KINDS = {"stays": 43, "node": 25, "stream": 20, **dict.fromkeys(CARELESS, 3)}
SECONDS = {0: 80, 0.2: 12, 1: 6, 4: 2}
CARELESS_SECONDS = {0.2: 40, 1: 40, 3: 20}  # Long enough to be struck.
RUN_SHARE = 0.4  # Of the careless jobs, those that `bpspool run` submits.
ELASTIC_SHARE = 0.3  # Of qsub's jobs, those that go to the elastic queue.
QUEUES = '[queues."all.q"]\n[queues.grow]\nelastic = true\norder = 1\n'
RETRY_SHARE = 0.6  # Of those, the ones with --retry.
RESULT = "a whole\nb whole\n"


class Submitted(NamedTuple):
    key: str
    kind: str
    rerunnable: bool
    user: str


def _gave_up_early(said):
    """Only the absence of its own agent, or the last retry, excuses a ghost that gives up."""
    last = said.rstrip().rpartition("\n")[2]
    excuses = ("agent does not answer", "retry 5 of 5")
    return (
        bool(last) and "running it again" not in last and not any(each in said for each in excuses)
    )


class Jobs:
    def __init__(self, testbed, seed):
        self.by_id = {}
        self.count = 0
        self._runs, self._retrying = {}, set()
        self._testbed, self._rng = testbed, random.Random(seed)
        for script in ("job.sh", "careless.sh"):
            shutil.copy(Path(__file__).with_name(script), testbed.folder)
        shutil.copy(shutil.which("flock"), testbed.folder / "alone")
        testbed.run("sh", "-c", "seq 30000 | cksum >/home/sum", check=True)
        for user in USERS:
            testbed.run("sh", "-c", "mkdir locks; : >notes", user=user, check=True)

    def submit(self, count):
        """The users submit side by side."""
        shares = ((count + turn) // len(USERS) for turn in range(len(USERS)))
        for shell, batch in list(map(self._start_batch, USERS, shares)):
            self.by_id.update(zip(map(int, shell.communicate()[0].split()), batch, strict=True))

    def _start_batch(self, user, count):
        rng, lines, batch = self._rng, ["set -e"], []
        for _ in range(count):
            self.count += 1
            kind = self._choose(KINDS)
            script = "careless.sh" if kind in CARELESS else "job.sh"
            seconds = self._choose(CARELESS_SECONDS if kind in CARELESS else SECONDS)
            if kind in CARELESS and rng.random() < RUN_SHARE:
                self._start_run(Submitted(f"j{self.count}", kind, False, user), seconds)
                continue
            batch.append(job := Submitted(f"j{self.count}", kind, rng.random() < 0.6, user))
            after = "-hold_jid $id" if len(batch) > 1 and rng.random() < 0.1 else ""
            queue = "grow" if kind == "crowd" or rng.random() < ELASTIC_SHARE else "all.q"
            lines.append(
                f"id=$(BPSPOOL_PLACEMENT={'node' if kind == 'node' else 'auto'} qsub -terse "
                f"-r {'y' if job.rerunnable else 'n'} -q {queue} -j y -o output {after} "
                f"/home/{script} {job.key} {kind} {seconds}); echo $id"
            )
        return self._testbed.start("sh", "-c", "\n".join(lines), user=user, stdout=PIPE), batch

    def _choose(self, weights):
        return self._rng.choices([*weights], weights.values())[0]

    def _start_run(self, job, seconds):
        """The command prints no id, so the job is found by its name, which is its script's."""
        self._file(job, "").symlink_to("/home/careless.sh")
        if retries := 5 * (self._rng.random() < RETRY_SHARE):
            self._retrying.add(job)
        argv = (
            "bpspool",
            "run",
            f"--retry={retries}",
            f"locks/{job.key}",
            job.key,
            job.kind,
            seconds,
        )
        self._runs[job] = self._testbed.start(*argv, user=job.user, stderr=DEVNULL)

    def _file(self, job, suffix):
        return self._testbed.folder / job.user / "locks" / f"{job.key}{suffix}"

    def runs_have_returned(self):
        return None not in [run.poll() for run in self._runs.values()]

    def audit(self):
        """The keys of the jobs that came to each kind of harm, and counts of what is no harm."""
        history = {job.id: job for job in self._testbed.client.jobs(ended=2 * self.count)}
        numbers = {job.name: job.id for job in history.values()}
        self.by_id |= {numbers.get(job.key, job.key): job for job in self._runs}
        texts = ((self._testbed.folder / user / "notes").read_text() for user in USERS)
        lines = Counter(tuple(line.split()) for text in texts for line in text.splitlines())
        notes = Counter(line[:2] for line in lines.elements())
        harm = {
            "lost": [],
            "run twice": [key for (_, key, _), times in lines.items() if times > 1],
            "damaged streams": [key for what, key in notes if what == "damaged"],
            "wrong results": [],
            "not retried": [],
            "wrote after their end": [],
            "submitted twice": sorted(history.keys() - self.by_id.keys()),
        }
        facts = Counter()
        for number, job in self.by_id.items():
            key, kind, rerunnable, _ = job
            state = history[number].state if number in history else None
            succeeded = state is JobState.SUCCEEDED and notes["done", key] > 0
            excused = state is JobState.FAILED and not rerunnable
            if not (succeeded or excused):
                harm["lost"].append(number)
            if notes["overlap", key] or (notes["start", key] > 1 and not rerunnable):
                harm["run twice"].append(number)
            if kind in CARELESS:
                run = self._runs.get(job)
                result, beats = self._file(job, ".result"), self._file(job, ".beats")
                right = result.exists() and result.read_text() == RESULT
                if not right and (state is JobState.SUCCEEDED or (run and run.poll() == 0)):
                    harm["wrong results"].append(number)
                errors = self._file(job, ".errors")
                said = errors.read_text() if errors.exists() else ""
                if "overlap" in said:
                    harm["run twice"].append(number)
                if job in self._retrying and not succeeded and _gave_up_early(said):
                    harm["not retried"].append(number)
                facts["programs run again"] += said.count("running it again")
                ended = state and history[number].ended
                if ended and beats.exists() and beats.stat().st_mtime > ended:
                    harm["wrote after their end"].append(number)
            facts["with moved programs"] += kind == "stream" or kind in CARELESS
            facts["that ignore statuses"] += kind in CARELESS
            facts["by bpspool run"] += job in self._runs
            facts["succeeded"] += succeeded
            facts["rerunnable, and run again"] += notes["start", key] > 1
            facts["not rerunnable, and failed"] += excused
        return harm, facts
