"""One run of a command, as the command sees it. The daemon provides it.

A command is `async def qdel(call: Call) -> int`, and runs inside the spooler. It must never block,
open a user's file or keep the loop for long: the client does its I/O. It returns its exit status,
or minus a signal to die by. A `Refusal` that escapes is printed as "COMMAND: TEXT", with status 1.

Changes take effect at once, and output is held until they are on disk. If the spooler dies, the
client sends the same call to the next one. A command that had returned is answered from its
receipt. Any other starts again: `submit` returns the jobs that it made before, and the client drops
as many bytes of output as it has already written. So make changes after the last read, and print
the same text in the same order.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence

from nodeagent.protocol.attempt import AttemptId, Usage, User
from spooler.core.read_only import ReadOnlyState, SchedulerQueries
from spooler.model.attempt import Attempt
from spooler.model.events import Event
from spooler.model.history import History
from spooler.model.job import Job, JobSpec, Payload
from spooler.model.task_set import TaskSet

MAX_FILE = 16 << 20
TOO_LARGE = f"it is over the limit of {MAX_FILE >> 20} MB"  # The `strerror` of such an OSError.


class Interrupted(Exception):
    def __init__(self, signal: int) -> None:
        self.signal = signal


class Call(ABC):
    id: bytes  # The same when the call is repeated.
    command: str
    dialect: str
    arguments: list[str]  # Through os.fsdecode, so os.fsencode gives back every byte.
    directory: bytes  # $PWD if that names it; empty if it is gone.
    environment: dict[bytes, bytes]
    umask: int
    terminal: bool  # Whether standard input is one.
    user: User  # From the kernel.
    group: str
    home: bytes
    shell: bytes
    host: str  # The name of the node that the client is on.
    inside: Attempt | None  # The attempt that the client is part of, if the user may act for it.
    is_manager: bool
    will_repeat: bool  # The call was cut off, but its client lives and will send it again.
    state: ReadOnlyState
    scheduler: SchedulerQueries
    history: History

    def may_control(self, job: Job) -> bool:
        return self.is_manager or job.owner.uid == self.user.uid

    @abstractmethod
    def out(self, text: str | bytes) -> None:
        """Writes the text as it is, so end a line with a newline."""

    @abstractmethod
    def err(self, text: str | bytes) -> None: ...

    @abstractmethod
    def notice(self, text: str) -> None:
        """Standard error, for text that may differ when the call is repeated."""

    def hint(self, advice: str) -> None:
        self.notice(f"hint: {advice}\n")

    @abstractmethod
    async def flush(self) -> None:
        """Sends the output so far, and lets others run. Every other `await` here does so too."""

    @abstractmethod
    async def read_ahead(self, paths: Sequence[bytes]) -> None:
        """Fetches one or more files in one round trip, for the `read_file` of each that follows."""

    @abstractmethod
    async def read_file(self, path: bytes | None) -> bytes:
        """None is standard input. Raises the client's OSError, and EFBIG past MAX_FILE."""

    @abstractmethod
    async def read_part(self, path: bytes, offset: int) -> bytes:
        """Up to a megabyte of a file of any size; nothing at its end."""

    @abstractmethod
    async def glob(self, pattern: bytes) -> list[bytes]:
        """The paths that match, in order, with a slash after each directory."""

    @abstractmethod
    async def output_of(self, argv: Sequence[bytes]) -> tuple[int, bytes]:
        """Like `run`, and gives the program's standard output too."""

    @abstractmethod
    async def logs_written(self) -> None:
        """Waits until the user's logs have all that has happened so far. It sends no output."""

    @abstractmethod
    async def write_file(self, path: bytes, content: bytes, *, exclusive: bool = False) -> None: ...

    @abstractmethod
    async def remove_file(self, path: bytes) -> None: ...

    @abstractmethod
    async def file_mode(self, path: bytes) -> int | None:
        """The `st_mode` of what the path leads to, or None if the user finds nothing there."""

    @abstractmethod
    async def run(self, argv: Sequence[bytes], environment: Sequence[bytes] | None = None) -> int:
        """Has the client run a program from its PATH; gives its status, or minus its signal."""

    @abstractmethod
    async def run_once(self, argv: Sequence[bytes], environment: Sequence[bytes]) -> int:
        """Like `run`, for a call's only program, which no repeat of the call starts again.

        From here on nothing waits for the disk, so a crash may undo the call's last changes.
        """

    @abstractmethod
    def become(self, argv: Sequence[bytes], environment: Sequence[bytes] | None = None) -> int:
        """Has the client exec a program in place of exiting: `return call.become(...)`."""

    @abstractmethod
    def submit(self, spec: JobSpec, payload: Payload, *, held: bool = False) -> Job:
        """A job that has `ended` can come back when the call is repeated."""

    @abstractmethod
    def alter(self, job: Job, spec: JobSpec, payload: Payload | None = None) -> None: ...

    @abstractmethod
    def apply(self, event: Event) -> None:
        """Raises NotPermitted unless it concerns the user's own job, or the user is a manager."""

    @abstractmethod
    def payload(self, job: Job) -> Payload:
        """Raises NotPermitted unless `may_control`. An ended job's lacks environment and script."""

    @abstractmethod
    def arguments_of(self, job: Job) -> tuple[bytes, ...]:
        """Of its script or its program. Quicker than `payload`, and under the same rights."""

    @abstractmethod
    def request(self, job: Job) -> bytes:
        """`Payload.request` of anyone's job, so keep the environment and secrets out of it."""

    @abstractmethod
    async def usage(self, jobs: Iterable[Job]) -> dict[AttemptId, Usage]:
        """Of their running attempts, so far. It lacks others' jobs, and those on a silent node."""

    @abstractmethod
    def unlist(self, job: Job, tasks: TaskSet) -> None:
        """Takes tasks out of `History.listed`. Raises NotPermitted unless `may_control`."""

    @abstractmethod
    async def changed(self, *jobs: int) -> None:
        """Waits until one of these live jobs changes or ends; with none, until any job does."""

    @abstractmethod
    def catch_interrupts(self) -> None:
        """From now on INT, TERM and HUP make `changed` raise Interrupted, not end the client."""


Command = Callable[[Call], Awaitable[int]]
