"""Shares the spooler's one thread among users, by the time that their calls take."""

import asyncio
import types
from collections import defaultdict, deque
from collections.abc import Coroutine, Generator
from contextlib import closing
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
class _UserBudget:
    spent: float = 0
    last_step: float = 0
    resting: bool = False
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)


class Throttle:
    def __init__(self) -> None:
        self._users: defaultdict[int, _UserBudget] = defaultdict(_UserBudget)

    async def pace(self, uid: int, call: Coroutine[Any, Any, T]) -> T:
        """Awaits the call. Each step, from one await to the next, is timed and waits out a rest."""
        with closing(call):
            return await self._steps(self._users[uid], call)

    @types.coroutine
    def _steps(self, user: _UserBudget, call: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """This is `await call` written out, since asyncio has no hook between a task's steps."""
        error: BaseException | None = None
        while True:
            try:
                if user.resting and error is None:
                    yield from self._rest(user).__await__()
            except asyncio.CancelledError as cancellation:
                error = cancellation
            start = monotonic()
            try:
                awaited = call.send(None) if error is None else call.throw(error)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finally:
                error = None
                self._charge(user, start)
            try:
                yield awaited
            except (Exception, asyncio.CancelledError) as failure:  # GeneratorExit closes the call.
                error = failure

    async def _rest(self, user: _UserBudget) -> None:
        queue = user.waiting.append
        while user.resting:
            queue(turn := asyncio.get_running_loop().create_future())
            queue = user.waiting.appendleft  # One woken too soon keeps its place.
            await turn

    def _charge(self, user: _UserBudget, start: float) -> None:
        now = monotonic()
        user.spent = max(0, user.spent - (start - user.last_step) / 4) + now - start
        user.last_step = now
        if user.spent >= SLICE_SECONDS and not user.resting:
            others = (other for other in self._users.values() if other is not user)
            among = any(other.last_step > start - COMPANY_SECONDS for other in others)
            rest = user.spent * (REST_AMONG_OTHERS if among else REST_ALONE)
            user.spent, user.resting = 0, True
            asyncio.get_running_loop().call_later(rest, self._end_rest, user)

    def _end_rest(self, user: _UserBudget) -> None:
        user.resting = False
        self._wake(user)

    def _wake(self, user: _UserBudget) -> None:
        if user.waiting and not user.resting:
            for _ in range(min(WOKEN_AT_ONCE, len(user.waiting))):
                if not (turn := user.waiting.popleft()).done():
                    turn.set_result(None)
            asyncio.get_running_loop().call_soon(self._wake, user)
