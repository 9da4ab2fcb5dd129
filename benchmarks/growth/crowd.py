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

import msgspec

from nodeagent.core import effects, events, machine
from nodeagent.core.state import AgentState
from nodeagent.moving.events import HUB
from nodeagent.protocol import messages
from nodeagent.protocol.invitation import Invitation
from nodeagent.protocol.pings import ping_interval
from nodeagent.relay.link import Payload
from nodeagent.relay.router import Router
from nodeagent.relay.uplink import Uplink
from nodeagent.spooler_connection import SpoolerConnection

MACHINE = messages.Machine(slots=32, cpus=32, memory=128 << 30, architecture="x86_64")
VERSION = metadata.version("bpspool")


class NoPrograms:
    def on_linked(self, host: str) -> None:
        pass

    def on_unlinked(self, host: str) -> None:
        pass

    def on_control(self, host: str, message: Payload) -> None:
        pass


class IdleAgent:
    def __init__(self, invitation: Invitation, refused: Callable[[str], None]) -> None:
        name, endpoint = invitation.node, invitation.endpoint
        hello = messages.Hello(name, VERSION, 0, f"/var/lib/{name}", MACHINE, holdings=())
        self._state = AgentState(name, hello, is_master=False)
        self._router = Router(name, HUB, NoPrograms())
        self._uplink = Uplink(name, endpoint, HUB, self._router)
        self._link = SpoolerConnection(invitation, self._handle, refused)
        self._tick()

    def _tick(self) -> None:
        asyncio.get_running_loop().call_later(ping_interval(self._state.lease), self._tick)
        self._handle(events.AgentTick(self._uplink.heard))
        for link in list(self._router.links.values()):
            link.ping(self._state.lease)

    def _handle(self, event: messages.ToAgent | events.Event) -> None:
        for effect in machine.handle(self._state, cast(events.Event, event), time.monotonic()):
            if isinstance(effect, effects.SendToSpooler):
                self._link.send([effect.message])
            elif isinstance(effect, effects.ApplySettings):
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
