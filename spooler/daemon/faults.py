"""What the spooler remembers of the bugs that it has tripped over, and what it refuses for that.

An exception in the core may leave the state half changed, but never the store. So the engine
describes it in a `Crash`, and the spooler starts again (restart.py). isolation.py then looks for
jobs to blame, and the outcome is kept as a `FaultRecord`:

- A call that was at hand is refused when its client repeats it.
- A job that makes the fault come back is held or, if even that does not help, ended.
- An event that trips it STRIKES times, with no job to blame, is left out for a while.
"""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId
from spooler.model import events
from spooler.model.node import Node

STRIKES = 3
PAUSE_SECONDS = 60
WARY_SECONDS = 600
KEPT, KEPT_SECONDS = 50, 7 * 86_400


class Crash(Struct, frozen=True):
    """What the process that met a fault tells the next one."""

    error: str
    during: str  # In words.
    subject: str  # The same whenever the same event comes again.
    calls: tuple[bytes, ...] = ()  # The keys of their receipts.
    replayed: bool = False  # It came from no call, so the next process tries it out.
    heard: events.Heard | None = None
    cancelled: int = 0  # The job that the call was to cancel.
    silent: dict[str, float] = {}  # When the nodes that were out of touch were last heard.

    @property
    def attempt(self) -> AttemptId | None:
        return _attempt_in(self.heard) if self.heard else None


class FaultRecord(Struct, frozen=True, omit_defaults=True):
    time: float
    text: str  # What happened, and what was done about it.
    subject: str = ""
    calls: tuple[bytes, ...] = ()
    jobs: tuple[int, ...] = ()  # Those that it held or ended.
    paused_until: float = 0


class Faults:
    def __init__(self, known: list[FaultRecord], now: float) -> None:
        self.known = [fault for fault in known[-KEPT:] if fault.time > now - KEPT_SECONDS]
        self._calls = {call: fault for fault in self.known for call in fault.calls}
        self._pauses = {fault.subject: fault for fault in self.known if fault.paused_until > now}
        self._wary_until = max((fault.time + WARY_SECONDS for fault in self.known), default=0)

    def is_wary(self, now: float) -> bool:
        """Whether there was a fault a short while ago."""
        return now < self._wary_until

    def against_call(self, call: bytes) -> str:
        """Why it is refused, if it is."""
        fault = self._calls.get(call)
        return f"{fault.text}; have an admin report the bug, from spooler.log" if fault else ""

    def is_paused(self, event: events.Event, now: float) -> bool:
        fault = self._pauses.get(subject_of(event)) if self._pauses else None
        return fault is not None and now < fault.paused_until


def describe(error: BaseException) -> str:
    return f"{error!r:.200}"


def subject_of(event: events.Event) -> str:
    if isinstance(event, events.Tick):
        return "Tick"
    if isinstance(event, events.Heard):
        return f"{type(event.message).__name__} {event.node} {_attempt_in(event)}"
    return blake2b(ascii(event).encode(), digest_size=12).hexdigest()


def crash_of(error: Exception, event: events.Event, call: bytes, nodes: Iterable[Node]) -> Crash:
    heard = event if isinstance(event, events.Heard) else None
    is_tick = isinstance(event, events.Tick)
    if heard:
        during = f"on a {type(heard.message).__name__} from {heard.node}"
    else:
        during = "while scheduling" if is_tick else f"on a request ({type(event).__name__})"
    return Crash(
        describe(error),
        during,
        subject_of(event),
        calls=(call,) if call else (),
        replayed=is_tick or heard is not None,
        heard=heard,
        cancelled=event.job if isinstance(event, events.Cancel) and event.tasks is None else 0,
        silent={node.name: node.heard for node in nodes if not node.connected},
    )


def _attempt_in(event: events.Heard) -> AttemptId | None:
    return getattr(event.message, "attempt", None)
