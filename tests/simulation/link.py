"""One agent's connection to the spooler.

As on TCP, messages arrive in order, and are lost only together with the connection. Beyond that,
any message may come twice, and the copy of one that names no passing state may come much later.
"""

from collections import deque

from nodeagent.protocol import messages

SILENCE_SECONDS = 4  # After these, a connection over a cut cable breaks.
ORDER_MATTERS = (messages.Signal, messages.Tickets, messages.Welcome)


class Lane:
    def __init__(self, world):
        self._world = world
        self._queue = deque()
        self._echoes = []

    def put(self, message):
        world = self._world
        self._queue.append((world.now + (world.rng.random() if world.mishap(0.1) else 0), message))
        if world.mishap(0.03):
            self._queue.append(self._queue[-1])
        if world.mishap(0.03) and not isinstance(message, ORDER_MATTERS):
            self._echoes.append((world.now + 10 * world.rng.random(), message))

    def take(self):
        now = self._world.now
        if self._echoes and min(due for due, _ in self._echoes) <= now:
            self._queue += (echo for echo in self._echoes if echo[0] <= now)
            self._echoes = [echo for echo in self._echoes if echo[0] > now]
        return self._queue.popleft()[1] if self._queue and self._queue[0][0] <= now else None


class Connection:
    def __init__(self, world):
        self.to_spooler, self.to_agent = Lane(world), Lane(world)
        self.last_carried = world.now
