"""Many agents in one process: `python -m benchmarks.growth.crowd < INVITATIONS`.

Each has its own keys, and the real agent's state machine, connection to the spooler and link to the
hub. It lacks only the part that starts processes, so it must be given no work.
"""

import asyncio
import logging
import resource
import sys
import time
from collections.abc import Callable
from importlib import metadata
from typing import cast
from urllib.parse import urlsplit

import msgspec

from nodeagent.core import effects, events, machine
from nodeagent.core.state import DEFAULT_LEASE, State
from nodeagent.link import Link
from nodeagent.migrate.frames import Kind, Payload
from nodeagent.migrate.link import ping_interval
from nodeagent.migrate.station import Station
from nodeagent.migrate.uplink import Uplink
from nodeagent.protocol import messages
from nodeagent.protocol.invitation import Invitation

MACHINE = messages.Machine(slots=32, cpus=32, memory=128 << 30, architecture="x86_64")
VERSION = metadata.version("bpspool")


class EmptyStation:
    def send(self, kind: Kind, circuit: int, payload: Payload = b"") -> None:
        pass

    def break_circuits(self) -> None:
        pass


class IdleAgent:
    def __init__(self, invitation: Invitation, refused: Callable[[str], None]) -> None:
        name, host = invitation.node, urlsplit(invitation.endpoint).hostname or ""
        hello = messages.Hello(name, VERSION, 0, f"/var/lib/{name}", MACHINE, holdings=())
        self._state = State(name, hello, is_master=False)
        self._uplink = Uplink(name, host, cast(Station, EmptyStation()), DEFAULT_LEASE)
        self._link = Link(invitation, self._handle, refused)
        self._tick()

    def _tick(self) -> None:
        asyncio.get_running_loop().call_later(ping_interval(self._state.lease), self._tick)
        self._handle(events.Tick(self._uplink.heard))
        self._uplink.ping()

    def _handle(self, event: messages.ToAgent | events.Event) -> None:
        for effect in machine.handle(self._state, cast(events.Event, event), time.monotonic()):
            if isinstance(effect, effects.Send):
                self._link.send([effect.message])
            elif isinstance(effect, effects.Configure):
                welcome = effect.settings.welcome
                if welcome and welcome.hub:
                    self._uplink.aim(welcome.hub, welcome.ticket)


async def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    logging.disable()
    for invitation in msgspec.json.decode(sys.stdin.buffer.read(), type=list[Invitation]):
        IdleAgent(invitation, sys.exit)
        await asyncio.sleep(0)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
