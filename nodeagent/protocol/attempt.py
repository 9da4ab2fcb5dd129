"""An attempt as agents see it: whose it is, what it holds, and how each step is started."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

# Bounds on what an agent reports, so that the spooler can store and print all of it.
Bytes = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=-1, le=1e12)]


class AttemptId(NamedTuple):
    job: int
    task: int
    number: int

    def __str__(self) -> str:
        """The form that $BPSPOOL_ATTEMPT holds."""
        return f"{self.job}.{self.task}.{self.number}"


class User(Struct, frozen=True):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


class Share(Struct, frozen=True, omit_defaults=True):
    """The part of a grant that lies on one node."""

    node: str
    slots: tuple[int, ...]  # The node's slots are numbered from 0; it maps them to its CPUs.
    memory: int = 0  # Bytes set aside.
    gpus: tuple[int, ...] = ()  # Positions in the node's list of GPUs.
    memory_limit: int = 0  # Bytes past which the attempt is killed; 0 for no limit.


class Rule(Struct, frozen=True):
    """Whether the programs that match a pattern stay on the master or move."""

    pattern: str
    moves: bool
    source: str  # Where the rule was written, for the trace.


class Permit(Struct, frozen=True, omit_defaults=True):
    """An attempt's right to run programs on the nodes of its grant."""

    id: AttemptId
    owner: User
    shares: tuple[Share, ...]
    rerunnable: bool = False
    # Whom an admin's script runs as at present, if not as the owner. That user may use the permit
    # from the master. A keeper whose permit names a deputy runs as the deputy.
    deputy: User | None = None


class Hooking(StrEnum):
    NONE = "none"  # No hook and no trace.
    WATCH = "watch"  # The hook keeps the trace, and everything stays.
    MOVE = "move"


class Launch(Struct, frozen=True, omit_defaults=True):
    """One step's program. Every path is opened with a user's rights, never as root.

    The agent adds what only it can know to the environment: BPSPOOL_ATTEMPT, BPSPOOL_AGENT, the
    hook, and on a granted node OMP_NUM_THREADS and CUDA_VISIBLE_DEVICES.
    """

    program: bytes  # Searched on the environment's PATH if it has no slash.
    argv: tuple[bytes, ...]
    environment: tuple[bytes, ...]
    directory: bytes
    scratch: bytes  # Made with its parents and an empty tmp/, mode 0700, unless it exists.
    files: dict[str, bytes] = {}  # Written into `scratch`, mode 0700.
    umask: int = 0o022
    stdin: bytes = b"/dev/null"
    stdout: bytes = b"/dev/null"  # Opened as the attempt's owner, even if `user` is set.
    stderr: bytes | None = None  # None joins it to stdout.
    stdout_name: bytes = b""  # If stdout names a directory, the file to use in it.
    stderr_name: bytes = b""
    truncate: bool = False  # Outputs are appended to unless this is set.
    limits: dict[str, tuple[int, int]] = {}  # Soft and hard, by RLIMIT_ name: "CPU", "STACK".
    user: User | None = None  # Runs as this user in place of the owner, and owns `scratch`.
    hooking: Hooking = Hooking.NONE
    rules: tuple[Rule, ...] = ()  # The user's and the job's; a later rule beats an earlier one.
    timeout: float = 0  # Seconds until the step is killed; 0 for never.
    warning: float = 0  # Seconds until it gets USR1; 0 for never.
    exports: bytes = b""  # A file whose content comes back when the step ends, 64 kB at most.
    # An attached step is started by a waiting client, which runs
    #     AGENT_DIRECTORY/bin/warden attach AGENT_DIRECTORY ATTEMPT [OFFSET_OF_INPUT]
    # It keeps that client's descriptors, terminal, directory, umask and limits.
    attached: bool = False
    traced: bool = False  # It has a trace even without the hook.


class Usage(Struct, frozen=True, omit_defaults=True):
    user_seconds: Seconds = 0
    system_seconds: Seconds = 0
    peak_memory: Bytes = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.user_seconds + other.user_seconds,
            self.system_seconds + other.system_seconds,
            max(self.peak_memory, other.peak_memory),
        )


class Fault(StrEnum):
    """Why a step did not end by itself."""

    DIRECTORY = "directory"
    INPUT = "input"
    OUTPUT = "output"
    PROGRAM = "program"  # The exec failed; the status is 127 or 126.
    HOST = "host"  # The host, not the job, is to blame: no fork, no such user, no scratch space.
    TIMEOUT = "timeout"
    MEMORY = "memory"
    DETACHED = "detached"  # The client of an attached step went away, or never came.
    LOST = "lost"  # Nobody saw it end, its node's lease ran out, or it failed for want of a node.


class Ending(Struct, frozen=True, omit_defaults=True):
    status: Annotated[int, Meta(ge=0, le=255)] = 0
    signal: Annotated[int, Meta(ge=0, le=64)] = 0
    fault: Fault | None = None
    detail: str = ""  # The fault in one line, with the path that it concerns.
