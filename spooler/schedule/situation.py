"""All that a decision rests on."""

from dataclasses import dataclass

from spooler.model.policy import Ground
from spooler.model.site import Site
from spooler.schedule.backlog import Backlog, Shape
from spooler.schedule.fair_share import FairShare
from spooler.schedule.forecast import RunTimes
from spooler.schedule.ledger import Ledger
from spooler.schedule.matching import Match, Matcher


@dataclass(slots=True)
class Situation:
    site: Site
    ledger: Ledger
    matcher: Matcher
    backlog: Backlog
    fair_share: FairShare
    run_times: RunTimes
    now: float = 0

    @property
    def priority_first(self) -> bool:
        return self.site.policy.priority_first or Ground.PRIORITY in self.site.policy.preempt

    def match(self, shape: Shape) -> Match:
        if shape.match is None or shape.match.edition != self.matcher.census.edition:
            shape.match = self.matcher.match(shape.applicant)
        return shape.match
