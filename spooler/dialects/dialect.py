"""What a dialect gives the spooler. Each folder here exports one, as `DIALECT`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from nodeagent.protocol.attempt import Launch
from nodeagent.protocol.messages import Hello
from spooler.dialects.call import Command
from spooler.model.attempt import Attempt
from spooler.model.conventions import Conventions
from spooler.model.job import Job, Payload
from spooler.model.site import Site
from spooler.model.user_log import UserLogEvent


class LaunchContext(Struct, frozen=True):
    """The circumstances of the step that is about to start: `attempt.current`."""

    dialect: "Dialect"  # The job's.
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
    slots_by_node: tuple[tuple[str, int], ...] = ()  # For an elastic job, all that it could get.


@dataclass(frozen=True)
class Dialect:
    name: str
    commands: Mapping[str, Command] = field(default_factory=dict)
    # Those that `bpspool link` leaves out, as they would hide a system's own. See `links`.
    job_commands: Mapping[str, Command] = field(default_factory=dict)
    # Further names for its commands, as paths under an agent's directory.
    links: tuple[str, ...] = ()
    # Turns the plain launch of any step of one of its jobs into the dialect's own.
    adapt_launch: Callable[[LaunchContext, Launch], Launch] = lambda context, launch: launch
    # What an event of a job with this `Payload.request` adds to which files, the same every time.
    log: Callable[[UserLogEvent, bytes], Iterable[tuple[bytes, bytes]]] = lambda event, request: ()
    conventions: Conventions = field(default_factory=Conventions)
    # A `Payload.request` without when and where it was submitted, so that two can be compared.
    lasting_request: Callable[[bytes], bytes] = lambda request: request
    request_has_dependencies: bool = False  # As they were typed, so `JobSpec`'s need not agree.
    transfers_files: bool = False  # `adapt_launch` makes the steps of a job that is `staged`.
    sets_script_variables: bool = False  # `adapt_launch` describes the job to an admin's scripts.
    checks_paths_when_attached: bool = False  # An attached job on a node must find its files there.
    # For the cures that `bpspool why` gives.
    clear_error_command: str = "bpspool release"
    script_output: str = ""  # Where an admin's scripts write, for a job that is not attached.
