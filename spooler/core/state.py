"""All that the spooler knows about live work. Only the core's handlers change it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from nodeagent.protocol.attempt import AttemptId, Need
from nodeagent.protocol.messages import Grants
from spooler.model.attempt import Attempt
from spooler.model.conventions import Conventions
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.site import Definition, Site
from spooler.model.task_set import TaskSet
from spooler.schedule.scheduler import Scheduler


class Lender(NamedTuple):
    calls: int = 0  # Those that are waiting now.
    polls: bool = False  # It has asked after its children, and some still live.


Kind = tuple[int, str]  # Jobs that are alike: their owner's uid, and their name without its digits.


@dataclass(slots=True)
class Streak:
    """The tasks that have failed in a row on one node."""

    since: float
    failures: Counter[Kind] = field(default_factory=Counter)
    successes: Counter[Kind] = field(default_factory=Counter)  # Elsewhere, of tasks started since.
    disowned: set[Kind] = field(default_factory=set)  # Those for which the node took the blame.
    last: str = ""
    on_trial: bool = False
    rests: int = 0
    rested_at: float = 0
    failed_trials: int = 0  # Failures after the same work had succeeded elsewhere.


@dataclass(slots=True)
class LiveDemand:
    """What an elastic attempt's programs want, and what the master's agent has been told."""

    serial: int = 0
    waiting: int = 0  # Programs, as the agent last counted them.
    wanted: Counter[Need] = field(default_factory=Counter)  # Less what has been granted since.
    needs: dict[Need, Needs] = field(default_factory=dict)  # Each as the scheduler has it.
    avoided: tuple[str, ...] = ()
    cramped: dict[Need, tuple[str, ...]] = field(default_factory=dict)
    lends: bool = False
    told: Grants | None = None
    # For the next Grants.
    impossible: tuple[tuple[Need, str], ...] = ()
    earlier: int = 0
    asks: bool = False


@dataclass(slots=True)
class State:
    configured: Site  # As the files have it.
    site: Site  # With `definitions` laid over it.
    scheduler: Scheduler
    conventions: Mapping[str, Conventions]  # By dialect.
    now: float = 0
    last_job: int = 0
    generation: int = 0  # It rises whenever a backup is restored.
    jobs: dict[int, Job] = field(default_factory=dict)  # In order of id.
    nodes: dict[str, Node] = field(default_factory=dict)
    running: dict[int, dict[int, Attempt]] = field(default_factory=dict)  # By job, then task.
    # qconf's changes, by section and name; None for a removal.
    definitions: dict[tuple[str, str], Definition | None] = field(default_factory=dict)

    # The rest follows from the above, and is rebuilt at a restart.
    dependents: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    followed: set[int] = field(default_factory=set)  # Jobs that some wait for task by task.
    named: defaultdict[tuple[int, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    descendants: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    jobs_of: Counter[int] = field(default_factory=Counter)  # By uid.
    owned: dict[tuple[str, str], dict[int, Job]] = field(default_factory=dict)  # By user and group.
    stuck: set[int] = field(default_factory=set)  # Jobs that have had tasks that can never start.
    hosted: defaultdict[str, set[AttemptId]] = field(default_factory=lambda: defaultdict(set))
    scripts: set[AttemptId] = field(default_factory=set)  # Those whose own step is on the master.
    lenders: dict[AttemptId, Lender] = field(default_factory=dict)
    to_cancel: set[int] = field(default_factory=set)  # Jobs with tasks to cancel at the next Tick.
    immediate: set[int] = field(default_factory=set)  # Jobs that must start at the next Tick.
    alarms: list[tuple[float, int]] = field(default_factory=list)  # A heap of (time, job).
    preparing: set[AttemptId] = field(default_factory=set)  # Those that wait for a node's prolog.
    next_node_check: float = 0
    next_health_check: float = 0
    tickets_due: bool = False  # The next Tick sends them, once for all nodes that came or went.
    periodic: set[int] = field(default_factory=set)  # Jobs with rules to try again and again.
    next_review: float = 0
    unconfirmed: set[tuple[AttemptId, int]] = field(default_factory=set)  # See `job_steps.py`.
    confirm_by: float = 0
    next_time_limit: float = 0  # When a warning or a limit in `time_limits.py` may next be due.

    # A restart forgets these.
    demands: dict[AttemptId, LiveDemand] = field(default_factory=dict)  # Of each elastic attempt.
    demands_due: set[AttemptId] = field(default_factory=set)  # The next Tick looks at these.
    streaks: dict[str, Streak] = field(default_factory=dict)  # By node.
    flaky: dict[Kind, int] = field(default_factory=dict)  # The longest streak that a success ended.
    hub_heard: dict[str, float] = field(default_factory=dict)  # When it last heard each node.
    last_busy: dict[str, float] = field(default_factory=dict)  # When a task last left each pilot.

    @property
    def next_alarm(self) -> float:
        return min(self.next_node_check, self.alarms[0][0] if self.alarms else self.next_node_check)

    def conventions_of(self, job: Job) -> Conventions:
        return self.conventions[job.spec.dialect]

    def jobs_owned(self, wanted: Callable[[str, str], bool]) -> list[Job]:
        """Those whose owner's name and group pass the test. Others' jobs cost nothing."""
        found = [job for key, jobs in self.owned.items() if wanted(*key) for job in jobs.values()]
        return sorted(found, key=attrgetter("id"))

    def attempt(self, which: AttemptId) -> Attempt | None:
        """None also when the task has gone on to a later attempt."""
        attempt = self.running.get(which.job, {}).get(which.task)
        return attempt if attempt and attempt.id == which else None

    def attempts_of(self, job: Job, tasks: TaskSet | None = None) -> list[Attempt]:
        running = self.running.get(job.id, {})
        return [running[task] for task in sorted(running) if tasks is None or task in tasks]

    def attempts_on(self, node: str) -> list[Attempt]:
        """Those with a share or a step there."""
        return [self.running[which.job][which.task] for which in sorted(self.hosted.get(node, ()))]

    def unfinished(self, job: Job) -> TaskSet:
        if job.id not in self.running:
            return job.waiting
        return job.waiting | TaskSet.of(self.running[job.id], job.waiting.step)
