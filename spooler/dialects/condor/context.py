"""The circumstances in which a submit file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeagent.protocol.attempt import Rule
from spooler.model.job import Placement


@dataclass(frozen=True)
class Context:
    directory: bytes
    environment: Mapping[bytes, bytes]
    source: str  # The file's name, for messages and $(SUBMIT_FILE).
    before: Sequence[str] = ()  # Lines to read before the file.
    after: Sequence[str] = ()  # Lines to read before its first queue statement.
    umask: int = 0o022
    rules: tuple[Rule, ...] = ()
    placement: Placement | None = None
    commands: str = "gridengine"  # The dialect whose qsub is on the job's PATH.
    queue: str | None = None  # The queue statement of a file that has none.
