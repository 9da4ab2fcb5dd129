"""What a dialect gives the spooler. Each folder here exports one, as `DIALECT`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from nodeagent.protocol.attempt import Launch
from nodeagent.protocol.messages import Hello
from spooler.dialects.call import Command
from spooler.model.attempt import Attempt
from spooler.model.job import Job, Payload
from spooler.model.note import Note
from spooler.model.site import Site


@dataclass(frozen=True, slots=True)
class Setting:
    """The circumstances of the step that is about to start: `attempt.current`."""

    job: Job
    attempt: Attempt
    payload: Payload
    site: Site
    home: bytes  # The owner's.
    shell: bytes
    agent_directory: bytes  # On the step's host.
    scratch: bytes  # The attempt's own directory; `Launch.files` lie in it.
    architecture: str  # Of the grant's first node.
    node_numbers: tuple[int, ...]  # Of the grant's nodes.
    agents: tuple[Hello, ...] = ()  # Of the same.


@dataclass(frozen=True)
class Dialect:
    name: str
    commands: Mapping[str, Command] = field(default_factory=dict)
    # Those that `bpspool link` leaves out, as they would hide a system's own. See `links`.
    job_commands: Mapping[str, Command] = field(default_factory=dict)
    # Further names for its commands, as paths under an agent's directory.
    links: tuple[str, ...] = ()
    # Turns the plain launch of any step of one of its jobs into the dialect's own.
    dress: Callable[[Setting, Launch], Launch] = lambda setting, launch: launch
    # What a note on a job with this `Payload.request` adds to which files, the same every time.
    log: Callable[[Note, bytes], Iterable[tuple[bytes, bytes]]] = lambda note, request: ()
