"""An attempt as agents see it: whose it is, what it holds, and how each step is started."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field

# Bounds on what an agent reports, so that the spooler can store and print all of it.
Bytes = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=-1, le=1e12)]

NUMBERS_PER_GENERATION = 10**6


class AttemptId(NamedTuple):
    job: int
    task: int
    number: int  # It holds the store's generation too, so that no restore brings it back.

    @property
    def ordinal(self) -> int:
        """1 for a task's first attempt, 2 for its second."""
        return self.number % NUMBERS_PER_GENERATION

    @property
    def generation(self) -> int:
        """0 until a backup is restored. Each restore raises it."""
        return self.number // NUMBERS_PER_GENERATION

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


class Need(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What one program of an elastic job takes."""

    cpus: Annotated[int, Meta(ge=0, le=10**6)] = 1  # 0 if it borrows one, or has its own already.
    memory: Bytes = 0
    gpus: Annotated[int, Meta(ge=0, le=4096)] = 0
    nodes: tuple[str, ...] = ()  # Only these will do.
    learned: bool = False  # Nobody stated its memory, so that may delay it, but not refuse it.
    spreads: bool = False  # Its CPUs are for MPI ranks, and may lie on several nodes.

    def __str__(self) -> str:
        """As a rule has it."""
        memory = (
            f"{self.memory >> 30}G" if not self.memory % 2**30 else f"{self.memory >> 20 or 1}M"
        )
        words = f"cpus={self.cpus}", f"mem={memory}" * bool(self.memory)
        return " ".join(filter(None, (*words, f"gpus={self.gpus}" * bool(self.gpus))))


class ProgramGrant(Struct, frozen=True, array_like=True):
    """A part of an elastic attempt's grant, for one program at a time."""

    number: int  # It is never used again within the attempt.
    need: Need
    shares: tuple[Share, ...]

    @property
    def node(self) -> str:
        return self.shares[0].node


class Elastic(Struct, frozen=True):
    slots: int  # That it could get, which is what `nproc` says.
    need: Need  # Of a program that no rule names.


class Rule(Struct, frozen=True):
    """Whether the programs that match a pattern stay on the master or move."""

    pattern: str
    moves: bool
    source: str  # Where the rule was written, for the trace.
    need: Need | None = None  # A rule with one counts only in an elastic job.
    # A rule with one of these says nothing about where a program runs.
    retries: int | None = None
    awaits_repair: bool = False  # If it fails, the script waits for `bpspool retry`.


class Permit(Struct, frozen=True, omit_defaults=True):
    """An attempt's right to run programs on the nodes of its grant."""

    id: AttemptId
    owner: User
    shares: tuple[Share, ...]
    rerunnable: bool = False
    # Whom an admin's script runs as at present, if not as the owner. That user may use the permit
    # from the master. A keeper whose permit has this field runs as that user too.
    run_as: User | None = field(default=None, name="deputy")
    client_host: str = ""  # Where `bpspool run` or its kin starts the script, if not on the master.
    files_host: str = ""  # The login host whose files and network it has, in the master's place.
    # Each program gets its own grant. The shares then have no slots, and name the nodes so far.
    elastic: Elastic | None = None
    memory_warning: int = 0  # Bytes for each slot, past which a host sends OverSoftLimit.

    @property
    def limits_memory(self) -> bool:
        return any(share.memory_limit for share in self.shares)

    def may_use_from(self, host: str) -> bool:
        """The master may too."""
        return host == self.client_host or any(share.node == host for share in self.shares)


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
    delivers: bool = False  # An output whose folder is missing is spooled until the step ends.
    limits: dict[str, tuple[int, int]] = {}  # Soft and hard, by RLIMIT_ name: "CPU", "STACK".
    user: User | None = None  # Runs as this user in place of the owner, and owns `scratch`.
    hooking: Hooking = Hooking.NONE
    rules: tuple[Rule, ...] = ()  # The user's and the job's; a later rule beats an earlier one.
    timeout: float = 0  # Seconds until the step is killed; 0 for never.
    warning: float = 0  # Seconds until it gets USR1; 0 for never.
    grace: float = 0  # Seconds for which a program's children may outlive it after a TERM.
    exports: bytes = b""  # A file whose content comes back when the step ends, 64 kB at most.
    # An attached step is started by a waiting client, which runs
    #     AGENT_DIRECTORY/bin/warden attach AGENT_DIRECTORY ATTEMPT
    # It keeps that client's descriptors, terminal, directory, umask and limits. With the verb
    # attach-detachable, the client is let go when the program ends, and what that has left runs on.
    attached: bool = False
    traced: bool = False  # It has a trace even without the hook.
    moves_script: bool = False  # The hook sends the step's own program to a node, whatever it is.


class Usage(Struct, frozen=True, omit_defaults=True):
    user_seconds: Seconds = 0
    system_seconds: Seconds = 0
    peak_memory: Bytes = 0

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds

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
    errno: Annotated[int, Meta(ge=0, le=4095)] = 0  # Of the system call that failed, if one did.
    full_disk: str = ""  # "PATH on HOST", if the step failed while that disk was full.
