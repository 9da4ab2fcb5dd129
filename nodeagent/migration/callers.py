"""Hooked processes that wait for one answer from this agent: native/lib/exec/agent_call.c."""

import contextlib
import itertools
import socket
import time

import msgspec


class Callers:
    def __init__(self) -> None:
        self._waiting: dict[int, socket.socket] = {}
        # Other hosts remember these numbers, so a restarted agent must not use them again.
        self._numbers = itertools.count(time.time_ns() // 1000)

    def add(self, connection: socket.socket) -> int:
        number = next(self._numbers)
        self._waiting[number] = connection
        return number

    def answer(self, caller: int, found: bool) -> None:
        with self._waiting.pop(caller) as connection, contextlib.suppress(OSError):
            connection.send(msgspec.msgpack.encode(found))

    def close(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].close()
