"""Bounds the work of one evaluation, so that no expression can stall the spooler."""

from typing import Any

MAX_STEPS = 50_000
MAX_DEPTH = 200
CHARACTERS_PER_STEP = 8


class Exhausted(Exception):
    """The evaluation passed a limit; its value is error."""


class Budget:
    steps = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Exhausted


def weigh(value: Any) -> int:
    """The steps that it takes to read all of a value."""
    if type(value) is str:
        return 1 + len(value) // CHARACTERS_PER_STEP
    if type(value) is tuple:
        return 1 + sum(map(weigh, value))
    return 1
