"""An agent that can be told to go, and then takes its jobs with it."""

import logging
import signal
import time
from pathlib import Path

from nodeagent.agent import TICK_SECONDS, Agent
from nodeagent.core import effects, events
from nodeagent.protocol import layout, messages

log = logging.getLogger(__name__)

IDLE_LEASES = 10


class LeavingAgent(Agent):
    _departing = False
    _wanted_at: float | None = None

    def _unwanted_for(self) -> float:
        """The seconds since it last had a spooler or a process. Call it at each tick."""
        now, trees = time.monotonic(), self._supervisor.trees.values()
        if not self._wanted_at or self._state.welcomed or any(tree.subreapers for tree in trees):
            self._wanted_at = now
        return now - self._wanted_at

    def _receive(self, message: messages.ToAgent | events.Connected | events.Disconnected) -> None:
        if not self._departing:
            super()._receive(message)

    def _send(self, effect: effects.SendToSpooler) -> None:
        if not self._departing:
            super()._send(effect)

    def _depart(self, why: str) -> None:
        """It falls silent first, so that no job is taken to have failed by itself."""
        if self._departing:
            return
        log.info("%s leaves: %s", self._state.node, why)
        self._departing = True
        self._migration.close()
        for attempt in list(self._state.attempts):
            self._handle(messages.Forget(attempt))
        self._stop_when_empty()

    def _stop_when_empty(self) -> None:
        if self._supervisor.trees:
            self._loop.call_later(TICK_SECONDS / 10, self._stop_when_empty)
        else:
            self._outbox.append(messages.Departed())
            self._stop()


class AgentThroughSsh(LeavingAgent):
    """Its ssh link starts it whenever it is missing, so it need not wait for a master for ever."""

    async def start(self, spooler_socket: Path | None) -> None:
        number = signal.Signals[layout.LEAVE_SIGNAL]
        self._loop.add_signal_handler(number, self._depart, "the master is going down")
        await super().start(spooler_socket)

    def _tick(self) -> None:
        super()._tick()
        if self._unwanted_for() > IDLE_LEASES * self._state.lease:
            log.info("%s stops, since the master has not come back", self._state.node)
            self._stop()


class LinkedAgent(AgentThroughSsh):
    """Its traffic does not pass its ssh link, so its jobs run on without that."""

    def _depart(self, why: str) -> None:
        if not any(tree.subreapers for tree in self._supervisor.trees.values()):
            log.info("%s stops: %s", self._state.node, why)
            self._stop()
