"""Which attempts have a ghost that was told to wait for a node, and never got through."""

from nodeagent.migrate import packets
from nodeagent.migrate.frames import Payload, Request
from nodeagent.protocol.attempt import AttemptId, Permit


class Outages:
    def __init__(self) -> None:
        self._owners: dict[AttemptId, int] = {}
        self._lines: dict[AttemptId, dict[str, str]] = {}  # By ghost.

    def admit(self, permit: Permit) -> None:
        self._owners[permit.id] = permit.owner.uid

    def note(self, request: Request, packet: Payload) -> None:
        """Sees each packet that goes to a ghost."""
        if packet[:1] in (packets.FROM_KEEPER, packets.IN_PLACE):
            if lines := self._lines.get(request.attempt):
                lines.pop(request.ghost, None)
        elif (line := packets.outage(packet)) and self._owners.get(request.attempt) == request.uid:
            self._lines.setdefault(request.attempt, {})[request.ghost] = line

    def take(self, attempt: AttemptId) -> str:
        """What one such ghost was told since the last call, if there is any."""
        return next(iter(self._lines.pop(attempt, {}).values()), "")

    def forget(self, attempt: AttemptId) -> None:
        self._owners.pop(attempt, None)
        self._lines.pop(attempt, None)
