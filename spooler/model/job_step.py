"""A job step: programs that a running job has started together on its own slots, as srun does.

An attempt's `Step` is something else: one of the stages that the spooler runs for it.
"""

from msgspec import Struct

from nodeagent.protocol.attempt import Ending

KEPT_JOB_STEPS = 1000  # Of those that have ended, for each attempt.


class StepShare(Struct, frozen=True, array_like=True):
    """The part of a job step that lies on one node. The numbers are positions in that `Share`."""

    node: str
    programs: int
    slots: tuple[int, ...]
    gpus: tuple[int, ...] = ()
    megabytes: int = 0  # That it holds, and is limited to; 0 if it has asked for none.


class JobStep(Struct, frozen=True, array_like=True):
    call: bytes  # The id of the call that runs it, by which a repeated call finds it.
    name: str
    shares: tuple[StepShare, ...]
    overlaps: bool = False  # It leaves its slots free for other steps.
    number: int = 0
    started: float = 0
    ended: float = 0
    ending: Ending | None = None  # None for one that has ended means that it was cut off.
    signals: tuple[int, ...] = ()  # All that were meant for its programs, in order.
