"""The answer to why a job waits, as data and in words."""

from math import ceil, inf

from msgspec import Struct

NAMED = 5  # The most jobs that a verdict names in one list.


class Clause(Struct, frozen=True):
    text: str
    rules_out: int  # Nodes that fail it, whatever the other clauses say.


class Verdict(Struct, frozen=True, omit_defaults=True):
    summary: str
    possible: bool = True  # False if it cannot start until the job or the cluster is changed.
    nodes: int = 0
    clauses: tuple[Clause, ...] = ()
    objections: tuple[str, ...] = ()
    ahead: int = 0
    first_ahead: tuple[int, ...] = ()
    wait: float | None = None  # Seconds until it should start; infinite if there is no telling.
    promised: bool = False  # It will start by then, unless a node fails or a job outranks it.
    remedy: str = ""

    def lines(self) -> list[str]:
        lines = [self.summary, *self.objections]
        for clause in self.clauses:
            lines.append(
                f"{clause.text} rules out {clause.rules_out} of {counted(self.nodes, 'node')}"
            )
        if self.ahead:
            jobs = ", ".join(map(str, self.first_ahead)) + ", ..." * (self.ahead > NAMED)
            lines.append(f"ahead of it: {counted(self.ahead, 'job')} ({jobs})")
        if self.wait == inf:
            lines.append("there is no telling when it starts: jobs in its way state no run time")
        elif self.wait is not None:
            lines.append(
                f"it should start {'within' if self.promised else 'in about'} {_span(self.wait)}"
            )
        return [*lines, self.remedy] if self.remedy else lines


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _span(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(ceil(seconds / length), unit)
    return counted(max(1, ceil(seconds)), "second")
