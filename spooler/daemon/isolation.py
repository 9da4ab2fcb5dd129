"""Restores the state at a start, and finds the jobs that trip a bug in the core.

The core does no I/O, so it can be tried out on copies of the store's jobs. A binary search finds
the fewest of them, in order of id, with which a trial fails. The last of those is to blame, and
gets the mildest measure that lets the trial pass.
"""

import logging
import time
from bisect import bisect_left
from typing import NamedTuple

from spooler.core import machine, outcome, quarantine
from spooler.core.effects import Act, Write
from spooler.core.quarantine import Measure, Severity
from spooler.core.state import State
from spooler.daemon import faults
from spooler.daemon.faults import Crash, FaultRecord, Faults
from spooler.dialects.registry import CONVENTIONS
from spooler.model import events
from spooler.model.refusal import Refusal
from spooler.model.site import Site
from spooler.store.store import Store

SEARCH_SECONDS = 30  # After that, all the jobs that are still under suspicion are held.
NAMED_JOBS = 10

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    state: State
    effects: list[Write | Act]
    faults: Faults


def restore(store: Store, site: Site, crash: Crash | None) -> Restored:
    known = store.fact("faults", list[FaultRecord]) or []
    strikes = 1 + sum(_is_like(fault, crash) for fault in known) if crash else 0
    measures = _blame(store, site, crash, strikes) if crash else {}
    snapshot, now = store.load(), time.time()
    try:
        state, effects = quarantine.restore(site, snapshot, now, measures, CONVENTIONS)
    except Exception as error:
        log.exception("a fault in the core, while restoring the jobs")
        crash = crash or Crash(faults.describe(error), "while restoring the jobs", "")
        measures = FaultSearch(store, site, None, measures).run()
        state, effects = _restore_at_last(store, site, measures)
    if crash:
        known.append(fault := _conclude(crash, state, measures, strikes, now))
        log.error("%s", fault.text)
    remembered = Faults(known, now)
    if crash:
        store.batch.facts["faults"] = remembered.known
    return Restored(state, effects, remembered)


def _is_like(fault: FaultRecord, crash: Crash) -> bool:
    recent = fault.time > time.time() - faults.WARY_SECONDS
    return recent and fault.subject == crash.subject and not fault.jobs


def _blame(store: Store, site: Site, crash: Crash, strikes: int) -> dict[int, Measure]:
    why = _why(crash.error)
    if crash.cancelled:  # Its owner must be able to get rid of it.
        return {crash.cancelled: Measure(Severity.END, why)}
    measures = FaultSearch(store, site, crash, {}).run() if crash.replayed else {}
    if not measures and crash.attempt and strikes >= faults.STRIKES:
        return {crash.attempt.job: Measure(Severity.HOLD, why, crash.attempt)}
    return measures


def _restore_at_last(
    store: Store, site: Site, measures: dict[int, Measure]
) -> tuple[State, list[Write | Act]]:
    snapshot = store.load()
    try:
        return quarantine.restore(site, snapshot, time.time(), measures, CONVENTIONS)
    except Exception as error:
        raise Refusal(
            f"the spooler meets a bug ({faults.describe(error)}) whichever jobs it leaves out; "
            "report it from spooler.log, and install the last release that worked"
        ) from None


def _why(error: str) -> str:
    return f"it tripped a bug in the spooler ({error})"


def _conclude(
    crash: Crash, state: State, measures: dict[int, Measure], strikes: int, now: float
) -> FaultRecord:
    pauses = not measures and strikes >= faults.STRIKES
    actions = ["refused the call"] if crash.calls else []
    for verb, live in (("held", True), ("ended", False)):
        if jobs := [str(job) for job in measures if (job in state.jobs) is live]:
            more = f" and {len(jobs) - NAMED_JOBS} more" * (len(jobs) > NAMED_JOBS)
            actions.append(f"{verb} job {', '.join(jobs[:NAMED_JOBS])}{more}")
    if pauses:
        actions.append(f"left that out for {faults.PAUSE_SECONDS} s")
    done = " and ".join(actions) or "started again"
    text = f"the spooler met a bug {crash.during} ({crash.error}), and {done}"
    until = now + faults.PAUSE_SECONDS if pauses else 0
    return FaultRecord(now, text, crash.subject, crash.calls, tuple(measures), until)


class FaultSearch:
    """With a crash, a trial also plays its event again; without, it only restores the state."""

    def __init__(
        self, store: Store, site: Site, crash: Crash | None, measures: dict[int, Measure]
    ) -> None:
        self._store, self._site, self._crash = store, site, crash
        self._measures = dict(measures)
        self._jobs = [job.id for job in store.load().jobs]

    def run(self) -> dict[int, Measure]:
        """Adds no measure if the fault does not come back, or comes with no job at all."""
        counts, cleared = range(len(self._jobs) + 1), 0
        give_up = time.monotonic() + SEARCH_SECONDS
        if self._trial(0):
            return self._measures
        while cleared < len(self._jobs) and (error := self._trial(len(self._jobs))):
            if time.monotonic() > give_up:
                held = Measure(Severity.HOLD, f"it may trip a bug in the spooler ({error})")
                self._measures = dict.fromkeys(self._jobs[cleared:], held) | self._measures
                give_up = float("inf")
                continue
            cleared = bisect_left(counts, True, cleared + 1, counts[-1], key=self._fails)
            self._quarantine(cleared, self._trial(cleared) or error)
        return self._measures

    def _quarantine(self, count: int, error: str) -> None:
        attempt = self._crash.attempt if self._crash else None
        for severity in Severity:
            self._measures[self._jobs[count - 1]] = Measure(severity, _why(error), attempt)
            if not self._trial(count):
                return

    def _fails(self, count: int) -> bool:
        return bool(self._trial(count))

    def _trial(self, count: int) -> str:
        """The error that comes of the first `count` jobs, if any."""
        snapshot, last = self._store.load(), self._jobs[count - 1] if count else 0
        snapshot.jobs = snapshot.jobs[:count]
        snapshot.attempts = [attempt for attempt in snapshot.attempts if attempt.id.job <= last]
        try:
            state, _ = quarantine.restore(
                self._site, snapshot, time.time(), self._measures, CONVENTIONS
            )
            if self._crash:
                _replay(state, self._crash)
        except Exception as error:
            return faults.describe(error)
        return ""


def _replay(state: State, crash: Crash) -> None:
    state.next_node_check = state.now
    for node in state.nodes.values():
        node.heard = crash.silent.get(node.name, state.now)
        node.connected = node.up and node.name not in crash.silent
        list(outcome.node_changed(state, node))
    machine.handle(state, crash.heard or events.Tick(), state.now)
