"""What the core asks of a job's dialect, which it knows in no other way."""

from enum import Enum, auto
from typing import NamedTuple

from spooler.model.attempt import Attempt, Record
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.task_state import TaskState


class RuleAction(Enum):
    HOLD = auto()
    RELEASE = auto()
    CANCEL = auto()
    REQUEUE = auto()


class RuleDecision(NamedTuple):
    """What one of a job's own rules asks for. The codes are those of a `HoldReason`."""

    action: RuleAction
    why: str
    code: int = 0
    subcode: int = 0


class Conventions:
    """A dialect overrides what it needs to. Like the core, these do no I/O and change nothing."""

    keeps_attached_tmpdir = False  # An attached job's TMPDIR is kept even if the job succeeds.
    submission_hold_code = 0  # For the tasks in `JobSpec.held`.

    def logs(self, record: Record | None) -> bool:
        """Whether a job that is `logged` needs an event with this record, or with none."""
        return True

    def memory_request(self, job: Job, attempt: Attempt, megabytes_a_slot: int) -> str:
        """How its user would ask for that much memory."""
        return f"-l h_vmem={megabytes_a_slot}M"

    def hold_codes(self, attempt: Attempt) -> tuple[int, int]:
        """The code and subcode for a task that must be repaired after this attempt."""
        return 0, 0

    def after_exit(
        self, job: Job, attempt: Attempt, state: TaskState, now: float
    ) -> RuleDecision | None:
        """Tries the job's rules on a program that has exited. They may hold or requeue it."""
        return None

    def next_needs(self, job: Job, task: int, now: float) -> Needs:
        """What a task that has run, or has been held, asks for at its next start."""
        return job.spec.needs_of(task)

    def review(
        self, job: Job, task: int, attempt: Attempt | None, state: TaskState, now: float
    ) -> RuleDecision | None:
        """Tries the job's periodic rules on a task. They may hold, release or cancel it."""
        return None
