"""The soak's jobs: submitting them with qsub, and comparing their own notes with the history."""

import random
import shutil
from collections import Counter
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from spooler.api import JobState
from tests.testbed import USERS

KINDS = {"stays": 55, "node": 25, "stream": 20}
SECONDS = {0: 80, 0.2: 12, 1: 6, 4: 2}


class Submitted(NamedTuple):
    key: str
    kind: str
    rerunnable: bool


class Jobs:
    def __init__(self, testbed, seed):
        self.by_id = {}
        self.count = 0
        self._testbed, self._rng = testbed, random.Random(seed)
        shutil.copy(Path(__file__).with_name("job.sh"), testbed.folder)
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
            kind, seconds = (rng.choices([*t], t.values())[0] for t in (KINDS, SECONDS))
            batch.append(job := Submitted(f"j{self.count}", kind, rng.random() < 0.6))
            after = "-hold_jid $id" if len(batch) > 1 and rng.random() < 0.1 else ""
            lines.append(
                f"id=$(BPSPOOL_PLACEMENT={'node' if kind == 'node' else 'auto'} qsub -terse "
                f"-r {'y' if job.rerunnable else 'n'} -j y -o output {after} "
                f"/home/job.sh {job.key} {kind} {seconds}); echo $id"
            )
        return self._testbed.start("sh", "-c", "\n".join(lines), user=user, stdout=PIPE), batch

    def audit(self):
        """The keys of the jobs that came to each kind of harm, and counts of what is no harm."""
        history = {job.id: job for job in self._testbed.client.jobs(ended=2 * self.count)}
        texts = ((self._testbed.folder / user / "notes").read_text() for user in USERS)
        lines = Counter(tuple(line.split()) for text in texts for line in text.splitlines())
        notes = Counter(line[:2] for line in lines.elements())
        harm = {
            "lost": [],
            "run twice": [key for (_, key, _), times in lines.items() if times > 1],
            "damaged streams": [key for what, key in notes if what == "damaged"],
            "submitted twice": sorted(history.keys() - self.by_id.keys()),
        }
        facts = Counter()
        for number, (key, kind, rerunnable) in self.by_id.items():
            state = history[number].state if number in history else None
            succeeded = state is JobState.SUCCEEDED and notes["done", key] > 0
            excused = state is JobState.FAILED and not rerunnable
            if not (succeeded or excused):
                harm["lost"].append(number)
            if notes["overlap", key] or (notes["start", key] > 1 and not rerunnable):
                harm["run twice"].append(number)
            facts["with moved programs"] += kind == "stream"
            facts["succeeded"] += succeeded
            facts["rerunnable, and run again"] += notes["start", key] > 1
            facts["not rerunnable, and failed"] += excused
        return harm, facts
