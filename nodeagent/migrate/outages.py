"""Which attempts have a ghost that was told to wait for a node, and never got through.

Each such ghost has a file, ATTEMPT-GHOST, since it may give up while no agent is running.
"""

from contextlib import suppress
from pathlib import Path

from nodeagent.migrate import packets
from nodeagent.migrate.frames import Payload, Request
from nodeagent.protocol.attempt import AttemptId, Permit


class Outages:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owners: dict[AttemptId, int] = {}
        self._lines: dict[AttemptId, dict[str, str]] = {}  # By ghost.
        folder.mkdir(mode=0o700, exist_ok=True)
        for file in folder.glob("*.*.*-*"):
            name, ghost = file.name.split("-")
            lines = self._lines.setdefault(AttemptId(*map(int, name.split("."))), {})
            lines[ghost] = file.read_text(errors="replace")

    def admit(self, permit: Permit) -> None:
        self._owners[permit.id] = permit.owner.uid

    def note(self, request: Request, packet: Payload) -> None:
        """Sees each packet that goes to a ghost."""
        attempt, ghost = request.attempt, request.ghost
        if ghost in self._lines.get(attempt, ()):
            if packet[:1] in (packets.FROM_KEEPER, packets.IN_PLACE):
                self._drop(attempt, ghost)
        elif (line := packets.outage(packet)) and self._owners.get(attempt) == request.uid:
            self._lines.setdefault(attempt, {})[ghost] = line
            with suppress(OSError):
                (self._folder / f"{attempt}-{ghost}").write_text(line)

    def take(self, attempt: AttemptId) -> str:
        """What one such ghost was told since the last call, if there is any."""
        lines = dict(self._lines.get(attempt, {}))
        for ghost in lines:
            self._drop(attempt, ghost)
        return next(iter(lines.values()), "")

    def forget(self, attempt: AttemptId) -> None:
        self.take(attempt)
        self._owners.pop(attempt, None)
        self._lines.pop(attempt, None)

    def _drop(self, attempt: AttemptId, ghost: str) -> None:
        del self._lines[attempt][ghost]
        with suppress(OSError):
            (self._folder / f"{attempt}-{ghost}").unlink()
