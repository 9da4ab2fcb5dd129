"""All that a decision rests on."""

from dataclasses import dataclass

from spooler.model.policy import PreemptReason
from spooler.model.site import Site
from spooler.schedule.backlog import Admission, Backlog, Shape
from spooler.schedule.fair_share import FairShare
from spooler.schedule.forecast import RunTimes
from spooler.schedule.ledger import Ledger
from spooler.schedule.matching import Match, Matcher


@dataclass(slots=True)
class Inputs:
    site: Site
    ledger: Ledger
    matcher: Matcher
    backlog: Backlog
    fair_share: FairShare
    run_times: RunTimes
    now: float = 0
    admission: Admission = Admission.ANY_JOB

    @property
    def priority_first(self) -> bool:
        return self.site.policy.priority_first or PreemptReason.PRIORITY in self.site.policy.preempt

    def admits(self, shape: Shape) -> bool:
        """Whether the master has room for its scripts, if they need any."""
        return shape.admission <= self.admission

    def match(self, shape: Shape) -> Match:
        if shape.match is None or shape.match.version != self.matcher.node_index.version:
            shape.match = self.matcher.match(shape.key)
        return shape.match
