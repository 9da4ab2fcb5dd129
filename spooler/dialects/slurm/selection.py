"""Which jobs a command's ids and filters choose."""

from collections.abc import Callable, Iterable, Mapping

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.slurm import hostlist, ids, partitions
from spooler.dialects.slurm.entries import Entry
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.words import items
from spooler.model.job import Job
from spooler.model.task_set import TaskSet

Chosen = list[tuple[Job, TaskSet | None]]  # None for all of a job's tasks.
MOST_ENDED = 1_000_000


class Filters:
    """From the options user, me, name, account, partition, qos, wckey and nodelist."""

    def __init__(self, call: Call, options: Mapping[str, str]) -> None:
        named = items(printable(options.get("user", "")))
        self.users = {call.user.name} if "me" in options else set(named)
        if str(call.user.uid) in self.users:
            self.users = self.users - {str(call.user.uid)} | {call.user.name}
        self._names = set(items(options["name"])) if "name" in options else None
        self._accounts = set(items(options.get("account", "")))
        self._tests: list[Callable[[Entry], object]] = []
        if queues := partitions.selected(call, options.get("partition", "")):
            self._tests.append(lambda entry: queues.intersection(entry.partition.split(",")))
        if levels := items(options.get("qos", "")):
            self._tests.append(lambda entry: (entry.request.qos or "normal") in levels)
        if keys := items(options.get("wckey", "")):
            self._tests.append(lambda entry: entry.request.wckey in keys)
        if hosts := set(hosts_in(options.get("nodelist", ""))):
            self._tests.append(lambda entry: hosts.intersection(entry.hosts))

    def admit_job(self, job: Job) -> bool:
        owner, users = job.owner, self.users
        return (
            (not users or owner.name in users or str(owner.uid) in users)
            and (self._names is None or job.spec.name in self._names)
            and (not self._accounts or job.spec.account in self._accounts)
        )

    def admit(self, entry: Entry) -> bool:
        return not self._tests or all(test(entry) for test in self._tests)

    def live_jobs(self, call: Call) -> list[Job]:
        if self.users and not any(map(str.isdigit, self.users)):
            return call.state.jobs_owned(lambda owner, group: owner in self.users)
        return list(call.state.jobs.values())

    def ended_jobs(self, call: Call, since: float) -> Iterable[Job]:
        by_name = len(self.users) == 1 and not min(self.users).isdigit()
        return call.history.jobs(min(self.users) if by_name else None, MOST_ENDED, since)


def hosts_in(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError as error:
        raise SlurmError(f"Invalid hostlist: {text[:80]}", cure=str(error)) from None


def targets(call: Call, text: str, complaint: str) -> list[ids.Target | None]:
    """One for each id in a list; None for a job that is not known."""
    found = []
    for word in ids.split_ids(text):
        try:
            found.append(ids.find(call, word))
        except ValueError:
            cure = "write a number, ID_INDEX or ID_[RANGE]"
            raise SlurmError(complaint.format(word), cure=cure) from None
    return found


def by_job(found: Iterable[ids.Target | None]) -> Chosen:
    """Each job once, in order of id."""
    merged: dict[int, tuple[Job, TaskSet | None]] = {}
    for job, tasks, _ in filter(None, found):
        earlier = merged.get(job.id, (job, tasks))[1]
        merged[job.id] = job, None if tasks is None or earlier is None else earlier | tasks
    return [merged[number] for number in sorted(merged)]
