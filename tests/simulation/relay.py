"""The real router of each agent, with make-believe links and sockets beneath it."""

from collections import deque
from functools import partial

from nodeagent.protocol.pings import SILENT_PINGS, ping_interval
from nodeagent.relay.link import FrameKind
from nodeagent.relay.router import Router, far_end


class LinkEnd:
    """Stands for relay/link.py. Frames keep their order, and each end notices a cut by itself."""

    def __init__(self, world, router):
        self._world, self._router = world, router
        self.host = self.far = None
        self.heard, self.is_open = world.now, True
        self.outgoing = deque()

    def trust(self, host):
        self.host = host

    def backlog(self):
        return 0

    def send(self, kind, end, payload=b""):
        world = self._world
        delay = world.rng.random() if world.mishap(0.1) else 0
        self.outgoing.append((world.now + delay, kind, end, payload))

    def ping(self, lease):
        if self._world.now - self.heard > SILENT_PINGS * ping_interval(lease):
            self.drop()
        else:
            self.send(FrameKind.PING, 0)

    def drop(self):
        if self.is_open:
            self.abandon()
            self._router.remove_link(self)

    def abandon(self):
        """What had left the host already may still arrive."""
        self.is_open = False
        while self.outgoing and self._world.rng.random() < 0.5:
            self.outgoing.pop()

    def carry(self):
        """Call only while the cable works. A reset follows the last frame of a closed end."""
        far, now = self.far, self._world.now
        while far.is_open and self.outgoing and self.outgoing[0][0] <= now:
            far.heard = now
            far._router.on_frame(far, *self.outgoing.popleft()[1:])
        if not (self.is_open or self.outgoing):
            far.drop()

    def is_idle(self):
        return self.is_open and all(frame[1] is FrameKind.PING for frame in self.outgoing)


def link_up(world, node):
    ours, hubs = (
        LinkEnd(world, node.migration.router),
        LinkEnd(world, world.master.migration.router),
    )
    ours.far, hubs.far = hubs, ours
    return ours, hubs


class Socket:
    """Between a ghost or a keeper and its agent. What has arrived can be read after it closes."""

    def __init__(self):
        self.arrived, self.is_open = deque(), True
        self.forward = self.on_hung_up = None

    def deliver(self, packet):
        self.arrived.append(packet)

    def close(self):
        self.is_open = False

    def send(self, packet):
        if self.is_open and self.forward:
            self.forward(packet)

    def hang_up(self):
        was_open, self.is_open = self.is_open, False
        if was_open and self.on_hung_up:
            self.on_hung_up()


class SimulatedRouter(Router):
    def attach(self, end, connection, on_closed):
        if not connection.is_open:
            self.close(end)
            on_closed()
            return
        connection.forward = partial(self._send, FrameKind.DATA, far_end(end))
        connection.on_hung_up = partial(self.close, end)
        self._ends[end], self._carried[end] = on_closed, connection

    def is_open(self, end):
        return end in self._ends

    def is_empty(self):
        return not (self._ends or self._hosts)
