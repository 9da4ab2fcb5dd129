"""Joins the handlers of nodeagent/moving/ to the agent's core. It does no I/O of its own."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from nodeagent.core.events import Emptied, Event, ProgramEnded, ProgramFailed
from nodeagent.core.state import HeldAttempt
from nodeagent.migration.attempt_files import AttemptFiles
from nodeagent.moving import machine
from nodeagent.moving.events import Linked, MovingEffect, MovingEvent, SweepBegan, Unlinked
from nodeagent.moving.state import MovingState


class Dispatcher(ABC):
    """driver.py carries the effects out on a real host, and the simulator on a make-believe one."""

    def __init__(
        self,
        state: MovingState,
        files: AttemptFiles,
        clock: Callable[[], float],
        report: Callable[[ProgramFailed], None],
    ) -> None:
        self._state, self._files, self._clock, self._report = state, files, clock, report
        self._pending: deque[MovingEffect] = deque()
        self._busy = self._closed = False

    @abstractmethod
    def _carry_out(self, effect: MovingEffect) -> None: ...

    def handle(self, event: MovingEvent) -> None:
        """An effect may cause an event, whose own effects wait for those that are due already."""
        if self._closed:
            return
        self._pending += machine.handle(self._state, event, self._clock())
        if self._busy:
            return
        self._busy = True
        while self._pending and not self._closed:
            self._carry_out(self._pending.popleft())
        self._busy = False

    def before_core(self, event: Event) -> Event:
        """Completes an event for the core, and first reports a failure that a ghost has noted."""
        if isinstance(event, ProgramEnded | Emptied) and (
            failure := self._files.failure(event.attempt)
        ):
            self._report(ProgramFailed(event.attempt, *failure))
        if not isinstance(event, ProgramEnded):
            return event
        peak = self._state.peaks[event.attempt] or int(self._files.has_had_ghosts(event.attempt))
        return replace(event, peak_programs=peak)

    def before_kill(self, attempt: HeldAttempt | None) -> None:
        if attempt and attempt.is_ending:
            self.handle(SweepBegan(attempt.permit.id))

    def on_linked(self, host: str) -> None:
        self.handle(Linked(host))

    def on_unlinked(self, host: str) -> None:
        self.handle(Unlinked(host))
