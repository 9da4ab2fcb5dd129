"""An agent that runs as another scheduler's job. Unlike others, it takes its jobs with it."""

import logging
import time
from pathlib import Path

from nodeagent.agent import TICK_SECONDS, Agent
from nodeagent.core import effects, events
from nodeagent.directory import Directory
from nodeagent.process.hardware import Hardware
from nodeagent.protocol import messages
from nodeagent.protocol.allocation import ENDING_SIGNALS
from nodeagent.protocol.invitation import Invitation

log = logging.getLogger(__name__)

# The fewest leases that it waits for a spooler, which may only be restarting.
PATIENCE, PATIENCE_WITH_RESULTS = 0.25, 5


class PilotAgent(Agent):
    def __init__(
        self,
        invitation: Invitation,
        directory: Directory,
        hardware: Hardware,
        client: Path,
        is_master: bool,
        idle: float,
    ) -> None:
        super().__init__(invitation, directory, hardware, client, is_master)
        self._idle = idle
        self._wanted_at = time.monotonic()
        self._departing = False

    async def start(self, spooler_socket: Path | None) -> None:
        await super().start(spooler_socket)
        for number in ENDING_SIGNALS:
            self._loop.add_signal_handler(number, self._depart, f"the site sent {number.name}")

    def _tick(self) -> None:
        super()._tick()
        now, state = time.monotonic(), self._state
        if state.welcomed or any(tree.guardians for tree in self._supervisor.trees.values()):
            self._wanted_at = now
        leases = PATIENCE_WITH_RESULTS if state.attempts else PATIENCE
        patience = max(self._idle, leases * state.lease)
        if now > self._wanted_at + patience:
            self._depart(f"the spooler has not answered for {patience:.0f} s")

    def _receive(self, message: messages.ToAgent | events.Connected | events.Disconnected) -> None:
        if self._departing:
            return
        if isinstance(message, messages.Dismissed):
            self._depart("the spooler has let it go")
        elif isinstance(message, messages.Sweep) and message.delay:
            self._loop.call_later(message.delay, self._handle, message)
        else:
            super()._receive(message)

    def _send(self, effect: effects.Send) -> None:
        if not self._departing:
            super()._send(effect)

    def _memory_used(self) -> int:
        return sum(tree.memory for tree in self._supervisor.trees.values())

    def _depart(self, why: str) -> None:
        """It falls silent first, so that no job is taken to have failed by itself."""
        if self._departing:
            return
        log.info("%s leaves: %s", self._state.node, why)
        self._departing = True
        self._mover.close()
        for attempt in list(self._state.attempts):
            self._handle(messages.Forget(attempt))
        self._stop_when_empty()

    def _stop_when_empty(self) -> None:
        if self._supervisor.trees:
            self._loop.call_later(TICK_SECONDS / 10, self._stop_when_empty)
        else:
            self._outbox.append(messages.Departed())
            self._stop()
