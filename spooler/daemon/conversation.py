"""The frames of one call: output waits for the commit, and questions wait for their answers."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Protocol

from spooler.daemon.engine import Engine
from spooler.frames import NUMBER, Kind, frame

PIECE = 1 << 20


class ClientTransport(Protocol):
    """A client's connection, direct or through a node's agent."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...

    async def drain(self) -> None:
        """Waits while the client is far behind with its reading."""


class Conversation:
    def __init__(self, line: ClientTransport, engine: Engine) -> None:
        self.unsent = bytearray()
        self.on_interrupt: Callable[[int], None] = lambda signal: None
        self.waits_for_commit = True  # Not so for news of the store's own failure.
        self.hurries = False  # Its frames do not wait even for a store that works.
        self._line = line
        self._has_explained = False
        self._engine = engine
        self._answers: list[bytes] = []
        self._expected = 0
        self._answered: asyncio.Future[list[bytes]] | None = None

    def say(self, kind: Kind, payload: bytes = b"") -> None:
        if kind in (Kind.OUT, Kind.ERR):
            for start in range(0, len(payload), PIECE):
                self.unsent += frame(kind, payload[start : start + PIECE])
        else:
            self.unsent += frame(kind, payload)

    def send(self) -> None:
        data, self.unsent = bytes(self.unsent), bytearray()
        if data:
            self._when_true(lambda: self._line.write(data))

    async def flush(self) -> None:
        self.send()
        await self._engine.committed()
        await self._line.drain()
        await asyncio.sleep(0)

    async def ask(self, kind: Kind, payload: bytes, path: bytes | None = None) -> tuple[int, bytes]:
        """Gives the client's number and data, or raises its OSError."""
        (answer,) = await self.ask_all(kind, [payload])
        return understand(answer, path)

    async def ask_all(self, kind: Kind, payloads: Sequence[bytes]) -> list[bytes]:
        """Asks one or more questions in one round trip. Each answer is for `understand`."""
        self._answers, self._expected = [], len(payloads)
        self._answered = asyncio.get_running_loop().create_future()
        for payload in payloads:
            self.say(kind, payload)
        self.send()
        return await self._answered

    def hear(self, kind: int, payload: bytes) -> None:
        if len(payload) < NUMBER.size:
            self._line.close()
        elif kind == Kind.INTERRUPT:
            self.on_interrupt(NUMBER.unpack_from(payload)[0])
        elif kind == Kind.ANSWER and self._answered and not self._answered.done():
            self._answers.append(payload)
            if len(self._answers) == self._expected:
                self._answered.set_result(self._answers)

    def end(self) -> None:
        self.send()
        self._when_true(self._line.close)

    def _explain_delay(self) -> None:
        if not self.waits_for_commit:
            self._line.close()  # It calls again, and is answered at once.
        elif not self._has_explained:
            self._has_explained = True
            hint = f"hint: waiting, since {self._engine.store.trouble}\n"
            self._line.write(frame(Kind.NOTICE, os.fsencode(hint)))

    def _when_true(self, action: Callable[[], None]) -> None:
        if not self.hurries and (self.waits_for_commit or not self._engine.store.trouble):
            self._engine.after_commit(action, self._explain_delay)
        else:
            action()


def understand(answer: bytes, path: bytes | None) -> tuple[int, bytes]:
    (number,) = NUMBER.unpack_from(answer)
    if number < 0:
        raise OSError(-number, os.strerror(-number), path and os.fsdecode(path))
    return number, answer[NUMBER.size :]
