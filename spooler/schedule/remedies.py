"""Searches for the smallest change to a request that would let it run."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import TypeAlias

from msgspec.structs import replace

from spooler.classad import clauses
from spooler.model.needs import Needs
from spooler.model.site import Site
from spooler.schedule import ads
from spooler.schedule.access import MatchKey
from spooler.schedule.matching import Match, Matcher

MOST_CLAUSES = 32
MOST_FIRST_STEPS = 6  # Conditions whose dropping is tried together with a second change.
LONGEST_SUGGESTION = 30 * 86_400
Works: TypeAlias = Callable[[Needs], bool]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def remedy(matcher: Matcher, key: MatchKey, runs: Callable[[Match], bool], outcome: str) -> str:
    """One change that is enough, or else two."""

    def works(needs: Needs) -> bool:
        return runs(matcher.match(key._replace(needs=needs)))

    if works(key.needs):
        return ""
    if change := _change(matcher.site, key.needs, works):
        return f"{outcome} {change}"
    for first, needs in islice(_omissions(key.needs), MOST_FIRST_STEPS):
        if change := _change(matcher.site, needs, works):
            return f"{outcome} {first}, and {change}"
    return ""


def _change(site: Site, needs: Needs, works: Works) -> str:
    """The least that must be given up, or else a condition to drop."""
    change = min(_reductions(site, needs, works), default=(0, ""))[1]
    return change or next((words for words, other in _omissions(needs) if works(other)), "")


def _reductions(site: Site, needs: Needs, works: Works) -> Iterator[tuple[float, str]]:
    """Each with the part of the amount that it gives up."""

    def most(wanted: int, least: int, changed: Callable[[int], Needs]) -> int | None:
        """The largest amount below `wanted` with which the request works, by bisection."""
        if wanted <= least or not works(changed(least)):
            return None
        amounts = range(least, wanted)
        return amounts[bisect_left(amounts, True, key=lambda n: not works(changed(n))) - 1]

    for step in _steps(site, needs):
        if n := most(-(-needs.min_slots // step), 1, partial(_with_slots, needs, step)):
            yield 1 - n * step / needs.min_slots, f"with {counted(n * step, 'slot')}"
    if n := most(needs.whole_nodes, 1, lambda n: replace(needs, whole_nodes=n)):
        yield 1 - n / needs.whole_nodes, f"with {counted(n, 'node')}"
    memory = ads.megabytes(needs.memory)
    if n := most(memory, 1, lambda n: _with_memory(needs, n * ads.MEGABYTE)):
        yield 1 - n / memory, f"with {n} MB of memory for each slot"
    if (n := most(needs.gpus, 0, lambda n: replace(needs, gpus=n))) is not None:
        yield 1 - n / needs.gpus, f"with {counted(n, 'GPU')}" if n else "without a GPU"
    for name, amount in needs.consumables:
        if (n := most(amount, 0, partial(_with_consumable, needs, name))) is not None:
            yield 1 - n / amount, f"with {name}={n}" if n else f"without {name}"
    seconds = int(needs.run_time) or LONGEST_SUGGESTION
    if n := most(seconds, 1, lambda n: replace(needs, run_time=n)):
        # Stating a run time gives up nothing, unless the job needs longer.
        yield 1 - n / seconds if needs.run_time else 0, f"with a run time of {n} s"


def _omissions(needs: Needs) -> Iterator[tuple[str, Needs]]:
    parts = (
        [str(c).strip() for c in clauses(ads.expression(needs.requirements))]
        if needs.requirements
        else []
    )
    for part in parts[:MOST_CLAUSES]:
        rest = " && ".join(f"({other})" for other in parts if other != part)
        yield f"without the requirement {part}", replace(needs, requirements=rest)
    if len(parts) > 1:
        yield "without its requirements", replace(needs, requirements="")
    if needs.queues:
        yield f"without asking for {', '.join(needs.queues)}", replace(needs, queues=())
    if needs.memory or needs.memory_limit:
        yield "without its request for memory", _with_memory(needs, 0)
    if needs.project:
        yield f"outside project {needs.project}", replace(needs, project="")
    if needs.environment or needs.per_node:
        yield "with its slots on any nodes", replace(needs, environment="", per_node=0)


def _steps(site: Site, needs: Needs) -> set[int]:
    """The multiples in which it may be granted slots."""
    named = (e for name, e in site.environments.items() if fnmatchcase(name, needs.environment))
    rules = [each.allocation for each in named] or [1]
    return {needs.per_node or (rule if isinstance(rule, int) else 1) for rule in rules}


def _with_slots(needs: Needs, step: int, count: int) -> Needs:
    return replace(needs, min_slots=count * step, max_slots=count * step)


def _with_memory(needs: Needs, memory: int) -> Needs:
    return replace(needs, memory=memory, memory_limit=min(needs.memory_limit, memory))


def _with_consumable(needs: Needs, name: str, amount: int) -> Needs:
    return replace(needs, consumables=tuple((dict(needs.consumables) | {name: amount}).items()))
