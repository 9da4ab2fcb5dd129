"""A job's own rules for its tasks, and the parts of an array that ask for different things."""

from signal import SIGTERM

from msgspec import Struct

from nodeagent.protocol.attempt import Ending
from spooler.model.needs import Needs
from spooler.model.task_set import TaskSet


class ArrayPart(Struct, frozen=True):
    tasks: TaskSet
    needs: Needs
    priority: int = 0


class LastRun(Struct, frozen=True, array_like=True):
    peak_memory: int
    ending: Ending | None


class HoldRule(Struct, frozen=True, omit_defaults=True):
    when: str = ""
    reason: str = ""
    subcode: str = ""


class JobRules(Struct, frozen=True, omit_defaults=True):
    """The texts are expressions, which the dialect's `Conventions` evaluate; empty ones are off.

    In a job that has rules, a task that cannot start or passes a limit waits for a person.
    """

    grace: float = 0  # Seconds between the signal that asks a task to end, and KILL.
    cancel_signal: int = int(SIGTERM)
    hold_signal: int = int(SIGTERM)
    success_status: int = 0
    end_on_exit: str = ""  # If it is false when the program exits, the task runs again.
    hold_on_exit: HoldRule = HoldRule()
    hold: HoldRule = HoldRule()  # This and the next two are tried every few seconds.
    release_when: str = ""
    cancel_when: str = ""

    @property
    def periodic(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.hold.when, self.release_when, self.cancel_when)))


class HoldReason(Struct, frozen=True, omit_defaults=True):
    """Why some tasks are held, or in error."""

    tasks: TaskSet
    time: float
    text: str
    code: int  # The dialect's number for the cause, which rules can test.
    subcode: int = 0
