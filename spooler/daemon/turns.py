"""Shares the spooler's one thread among users, by the time that their calls take."""

import asyncio
import types
from collections import defaultdict, deque
from collections.abc import Coroutine, Generator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.02  # A user who has kept the thread busy for this long takes a rest.
REST_AMONG_OTHERS = 1.0  # For each second used.
REST_ALONE = 0.03  # Enough for a newcomer to be noticed.
COMPANY_SECONDS = 1
WOKEN_AT_ONCE = 64


@dataclass(slots=True)
class _User:
    spent: float = 0
    last_step: float = 0
    resting: bool = False
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)


class Turns:
    def __init__(self) -> None:
        self._users: defaultdict[int, _User] = defaultdict(_User)

    @types.coroutine
    def pace(self, uid: int, call: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Awaits the call. Each step, from one await to the next, is timed and waits out a rest."""
        user = self._users[uid]
        error: BaseException | None = None
        while True:
            try:
                queue = user.waiting.append
                while user.resting and error is None:
                    queue(turn := asyncio.get_running_loop().create_future())
                    queue = user.waiting.appendleft  # Woken in vain, it keeps its place.
                    yield from turn
            except BaseException as interruption:
                error = interruption
            start = monotonic()
            try:
                awaited = call.throw(error) if error else call.send(None)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finally:
                error = None
                self._charge(user, start)
            try:
                yield awaited
            except BaseException as interruption:
                error = interruption

    def _charge(self, user: _User, start: float) -> None:
        now = monotonic()
        user.spent = max(0, user.spent - (start - user.last_step) / 4) + now - start
        user.last_step = now
        if user.spent >= SLICE_SECONDS and not user.resting:
            others = (other for other in self._users.values() if other is not user)
            among = any(other.last_step > start - COMPANY_SECONDS for other in others)
            rest = user.spent * (REST_AMONG_OTHERS if among else REST_ALONE)
            user.spent, user.resting = 0, True
            asyncio.get_running_loop().call_later(rest, self._end_rest, user)

    def _end_rest(self, user: _User) -> None:
        user.resting = False
        self._wake(user)

    def _wake(self, user: _User) -> None:
        if user.waiting and not user.resting:
            for _ in range(min(WOKEN_AT_ONCE, len(user.waiting))):
                if not (turn := user.waiting.popleft()).done():
                    turn.set_result(None)
            asyncio.get_running_loop().call_soon(self._wake, user)
