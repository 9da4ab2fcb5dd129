"""PBS's job ids: 12.server, 12[].server for an array, and 12[3].server for one of its tasks."""

import re
from typing import NamedTuple

from spooler.dialects.call import Call
from spooler.model.job import Job
from spooler.model.refusal import Refusal
from spooler.model.task_set import NO_TASKS, TaskSet

UNKNOWN_JOB = 153  # The exit status that PBS's error 15001 becomes.
MAX_LISTED = 100_000  # Tasks in an array that mixes steps.

_ID = re.compile(r"(\d{1,18})(?:\[([\d,:-]*)\]|-(\d{1,18}))?(?:[.@][\w.@-]*)?", re.ASCII)
_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)


class Named(NamedTuple):
    job: int
    tasks: TaskSet | None

    def among(self, tasks: TaskSet) -> TaskSet:
        if self.tasks is None:
            return tasks
        chosen = NO_TASKS
        for start, stop in self.tasks.runs:
            chosen |= tasks.select(start, stop - self.tasks.step, self.tasks.step)
        return chosen


def parse_id(text: str) -> Named:
    if not (found := _ID.fullmatch(text.strip())):
        raise Refusal(f"illegally formed job identifier: {text}; write one such as 12 or 12[3]")
    tasks = found[2] or found[3]
    return Named(int(found[1]), parse_tasks(tasks) if tasks else None)


def parse_tasks(text: str) -> TaskSet:
    """1-100, 1-100:2, or a list such as 1,5,9-12."""
    ranges = []
    for part in text.split(","):
        found = _RANGE.fullmatch(part)
        each = found and range(
            int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1) or -1
        )
        if not each:
            raise Refusal(f'"{text}" is not a range of tasks; write one such as 1-10 or 1-9:2')
        ranges.append(each)
    if len(ranges) == 1:
        return TaskSet.span(ranges[0][0], ranges[0][-1], ranges[0].step)
    if sum(map(len, ranges)) > MAX_LISTED:
        raise Refusal(f"a list names {MAX_LISTED:,} tasks at most; give a single range")
    return TaskSet.of(task for each in ranges for task in each)


def full_id(job: Job, server: str, task: int | None = None) -> str:
    index = f"[{'' if task is None else task}]" if job.spec.array else ""
    return f"{job.id}{index}.{server}"


def live_job(call: Call, text: str) -> tuple[Job, TaskSet | None] | None:
    """The job and, if the id names some, its unfinished tasks. Says so if there is none."""
    named = parse_id(text)
    if job := call.state.jobs.get(named.job):
        if named.tasks is None:
            return job, None
        if job.spec.array and (tasks := named.among(call.state.unfinished(job))):
            return job, tasks
    say_unknown(call, text)
    return None


def say_unknown(call: Call, text: str) -> None:
    server = "" if "." in text else f".{call.state.site.pbs_server}"
    call.err(f"{call.command}: Unknown Job Id {text.strip()}{server}\n")
