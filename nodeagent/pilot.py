"""An agent that runs as another scheduler's job. Unlike others, it takes its jobs with it."""

from pathlib import Path

from nodeagent.core import events
from nodeagent.directory import Directory
from nodeagent.leaving import LeavingAgent
from nodeagent.process.hardware import Hardware
from nodeagent.protocol import messages
from nodeagent.protocol.allocation import ENDING_SIGNALS
from nodeagent.protocol.invitation import Invitation

# The fewest leases that it waits for a spooler, which may only be restarting.
PATIENCE, PATIENCE_WITH_RESULTS = 0.25, 5


class PilotAgent(LeavingAgent):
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
        self._state.is_pilot = True
        self._idle = idle

    async def start(self, spooler_socket: Path | None) -> None:
        await super().start(spooler_socket)
        for number in ENDING_SIGNALS:
            self._loop.add_signal_handler(number, self._depart, f"the site sent {number.name}")

    def _tick(self) -> None:
        super()._tick()
        state = self._state
        leases = PATIENCE_WITH_RESULTS if state.attempts else PATIENCE
        patience = max(self._idle, leases * state.lease)
        if self._unwanted_for() > patience:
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

    def _memory_used(self) -> int:
        return sum(tree.memory for tree in self._supervisor.trees.values())
