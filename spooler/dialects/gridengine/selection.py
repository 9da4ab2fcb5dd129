"""Job lists as people type them: ids, names and patterns, each with an optional task range."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from spooler.core.read_only import ReadOnlyState
from spooler.model.job import Job
from spooler.model.refusal import Refusal
from spooler.model.task_set import TaskSet

MAX_SIFTED = 100_000  # Tasks that are picked one by one, while everyone else waits.

_RANGE = r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?"
_BY_ID = re.compile(rf"([0-9]{{1,18}})(?:\.{_RANGE})?")
_WILDCARD = re.compile(r"[*?[]")


class BadJobList(ValueError):
    """Its text is Grid Engine's."""


class Selector(Struct, frozen=True):
    text: str  # As typed.
    id: int | None = None  # None when `text` is a name or a pattern.
    tasks: tuple[int, int, int] | None = None  # First, last and step; None for all.

    def among(self, tasks: TaskSet) -> TaskSet:
        if self.tasks is None:
            return tasks
        first, last, step = self.tasks
        span = tasks.select(first, last)
        in_step = not span or (tasks.step % step == 0 and (span.first - first) % step == 0)
        if not in_step and len(span) > MAX_SIFTED:
            raise Refusal(
                f"a range with a step of its own may span {MAX_SIFTED:,} tasks at most; "
                "give a shorter one, or no step"
            )
        return span.select(first, last, step)


def parse_job_list(words: Iterable[str]) -> list[Selector]:
    """Reads `7 8.1-4:2,prep* 9 -t 3`. A name may start with a digit."""
    selectors: list[Selector] = []
    rest = iter(words)
    for word in rest:
        if word != "-t":
            selectors += [parse_selector(item) for item in word.split(",") if item]
            continue
        text = next(rest, "")
        if not selectors:
            raise BadJobList(
                f"found lonely '-t {text}' option (The -t option needs a leading job name)."
            )
        found = re.fullmatch(_RANGE, text)
        if not found:
            raise _invalid(text)
        selectors[-1] = replace(selectors[-1], tasks=_task_range(text, *found.groups()))
    return selectors


def parse_selector(text: str) -> Selector:
    if found := _BY_ID.fullmatch(text):
        job, *tasks = found.groups()
        if int(job) == 0:
            raise _invalid(text)
        return Selector(text, int(job), _task_range(text, *tasks) if tasks[0] else None)
    return Selector(text)


def malformed(selector: Selector) -> BadJobList | None:
    """For a selector that found no job: the error, if it looks more like an id than a name."""
    looks_like_id = selector.id is None and selector.text[:1].isdigit()
    return _invalid(selector.text) if looks_like_id else None


def find_jobs(state: ReadOnlyState, selector: Selector, uid: int | None) -> list[Job]:
    """Live jobs in order of id. A name stands for `uid`'s jobs, or with None, everyone's."""
    if selector.id is not None:
        return [state.jobs[selector.id]] if selector.id in state.jobs else []
    return find_named(state, selector.text, uid)


def find_named(state: ReadOnlyState, pattern: str, uid: int | None) -> list[Job]:
    ids: set[int] = set()
    if uid is not None:
        ids.update(state.named.get((uid, pattern), ()))
    if uid is None or _WILDCARD.search(pattern):
        for (owner, name), members in state.named.items():
            if uid in (None, owner) and (name == pattern or fnmatchcase(name, pattern)):
                ids.update(members)
    return [state.jobs[each] for each in sorted(ids)]


def owned_by(jobs: Iterable[Job], users: Collection[str]) -> list[Job]:
    """`users` are patterns, as -u takes them."""
    return [job for job in jobs if any(fnmatchcase(job.owner.name, user) for user in users)]


def _task_range(
    text: str, first: str, last: str | None = None, step: str | None = None
) -> tuple[int, int, int]:
    low, high = sorted((int(first), int(last or first)))
    if low == 0 or int(step or 1) == 0:
        raise _invalid(text)
    return low, high, int(step or 1)


def _invalid(text: str) -> BadJobList:
    return BadJobList(f'ERROR! "{text}" is an invalid job-task identifier')
