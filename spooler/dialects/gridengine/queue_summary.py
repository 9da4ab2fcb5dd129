"""`qstat -g c`: the slots of each cluster queue, added up over its hosts."""

from collections.abc import Iterator
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from spooler.dialects.gridengine.instances import Instance
from spooler.dialects.gridengine.qstat_xml import OPENING
from spooler.dialects.gridengine.xml_text import Element, render

_HEADING = "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  "
_STATES = {
    "s": "suspend_manual",
    "A": "suspend_threshold",
    "S": "suspend_on_subordinate",
    "C": "suspend_calendar",
    "u": "unknown",
    "a": "load_alarm",
    "d": "disabled_manual",
    "D": "disabled_calendar",
    "c": "ambiguous",
    "o": "orphaned",
    "E": "error",
}


class _Summary(NamedTuple):
    name: str
    load: float | None  # For each CPU.
    slots: dict[str, int]
    in_state: dict[str, int]


def summary_text(instances: list[Instance], extended: bool) -> str:
    heading = _HEADING + " ".join(f"{letter:>5}" for letter in _STATES) * extended
    lines = [heading, "-" * (146 if extended else 80)]
    for name, load, slots, in_state in _summaries(instances):
        counts = "".join(f"{count:6} " for count in slots.values())
        states = "".join(f"{count:5} " for count in in_state.values()) * extended
        lines.append(
            f"{name:30.30} {'-NA-' if load is None else f'{load:.2f}':>7} {counts}{states}"
        )
    return "".join(f"{line}\n" for line in lines) if instances else ""


def summary_xml(instances: list[Instance], extended: bool) -> str:
    elements: list[Element] = [
        (
            "cluster_queue_summary",
            [("name", name), ("load", load), *slots.items(), *(states.items() if extended else ())],
        )
        for name, load, slots, states in _summaries(instances)
    ]
    return f"{OPENING}{render(elements, 1)}</job_info>\n"


def _summaries(instances: list[Instance]) -> Iterator[_Summary]:
    for name, group in groupby(instances, lambda instance: instance.queue.name):
        members = list(group)
        loads = [each.load / each.cpus for each in members if each.load is not None]
        slots = {
            "used": sum(each.used for each in members),
            "resv": 0,
            "available": sum(max(0, each.slots - each.used) for each in members if not each.states),
            "total": sum(each.slots for each in members),
            "temp_disabled": 0,
            "manual_intervention": sum(each.slots for each in members if each.states),
        }
        in_state = {
            field: sum(each.slots for each in members if letter in each.states)
            for letter, field in _STATES.items()
        }
        yield _Summary(name, fmean(loads) if loads else None, slots, in_state)
