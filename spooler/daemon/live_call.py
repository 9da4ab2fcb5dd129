"""The Call that commands get: it checks their rights, and keeps the receipt for their changes."""

import asyncio
import errno
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec import msgpack
from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId, Usage
from nodeagent.protocol.text import look_alike, printable
from spooler.core.state import State
from spooler.daemon import admission, measuring
from spooler.daemon.accounts import account_of
from spooler.daemon.call_header import CallHeader, Peer
from spooler.daemon.conversation import Conversation, understand
from spooler.daemon.engine import ANY_JOB, Watcher
from spooler.daemon.spooler import Spooler
from spooler.dialects.call import TOO_LARGE, Call, Interrupted
from spooler.dialects.text import printable_lines
from spooler.frames import NUMBER, Kind
from spooler.model import events
from spooler.model.attempt import Attempt
from spooler.model.job import Hold, Job, JobSpec, Payload
from spooler.model.receipt import Receipt
from spooler.model.refusal import NoSuchJob, NotPermitted
from spooler.model.site import AccessList
from spooler.model.task_set import TaskSet
from spooler.store.history import StoredHistory

LARGEST_RECEIPT = 1 << 20
_OWN_UID = os.getuid()


class LiveCall(Call):
    state: State
    history: StoredHistory

    def __init__(
        self, spooler: Spooler, talk: Conversation, peer: Peer, header: CallHeader
    ) -> None:
        account = account_of(peer.uid, peer.gid)
        self.spooler, self._engine, self._talk = spooler, spooler.engine, talk
        self.state, self.history = spooler.state, spooler.engine.history
        self.scheduler = spooler.state.scheduler
        self.id, self.command, self.dialect = header.id, header.command, header.dialect
        self.arguments, self.environment = header.arguments, header.environment
        self.directory, self.umask = header.directory, header.umask
        self.terminal, self.host = header.terminal, peer.host
        self.user, self.group = account.user, account.group
        self.home, self.shell = account.home, account.shell
        manages = peer.uid in (0, _OWN_UID) or self.user.name in self.state.site.managers
        self.is_manager, self._only_looks = manages and peer.trusted, peer.only_looks
        self.inside = self._attempt_named(header.attempt)
        self.will_repeat = False

        self.key = NUMBER.pack(peer.uid & 0x7FFFFFFF) + header.id
        self.refusal = self._engine.faults.against_call(self.key)  # It has tripped a bug before.
        self._receipt = self._engine.store.receipt(self.key) if header.repeated else None
        self._submitted_before = list(self._receipt.jobs) if self._receipt else []
        self._output = bytearray()  # All of it, for the receipt.
        self._exit: tuple[Kind, bytes] | None = None
        self._read_ahead: dict[bytes, bytes] = {}
        self._arguments: dict[int, tuple[bytes, ...]] = {}
        self._interrupt = 0
        self._wake: asyncio.Event | None = None

    @property
    def earlier_answer(self) -> bytes:
        return self._receipt.answer if self._receipt else b""

    def finish(self, status: int) -> None:
        if status > 0 and self._receipt is None and self._exit is None:
            self._name_look_alike()
        self._say(*self._exit or (Kind.EXIT, NUMBER.pack(status)))
        if self._receipt is None and self._exit is None and not self.refusal:
            self._waits(0)  # It changed nothing, so it was only a query.
        batch = self._engine.store.batch
        if self.key in batch.receipts and len(self._output) <= LARGEST_RECEIPT:
            batch.receipts[self.key].answer = bytes(self._output)

    def _name_look_alike(self) -> None:
        """A command line that was pasted from a document is refused for a cause that is unseen."""
        for word in self.arguments:
            if found := look_alike(word):
                self.hint(printable(f'the argument "{word[:60]}" has {found}'))
                return

    def out(self, text: str | bytes) -> None:
        self._say(Kind.OUT, os.fsencode(text))

    def err(self, text: str | bytes) -> None:
        self._say(Kind.ERR, os.fsencode(printable_lines(text)))

    def notice(self, text: str) -> None:
        self._talk.say(Kind.NOTICE, os.fsencode(printable_lines(text)))

    def reply(self, value: object) -> None:
        self._say(Kind.REPLY, msgpack.encode(value))

    async def flush(self) -> None:
        await self._talk.flush()

    async def read_ahead(self, paths: Sequence[bytes]) -> None:
        wanted = list(dict.fromkeys(paths))
        answers = await self._talk.ask_all(Kind.READ, [path + b"\0" for path in wanted])
        self._read_ahead = dict(zip(wanted, answers, strict=True))

    async def read_file(self, path: bytes | None) -> bytes:
        with _stating_the_limit(errno.EFBIG):
            if path in self._read_ahead:
                return understand(self._read_ahead.pop(path), path)[1]
            return (await self._talk.ask(Kind.READ, b"" if path is None else path + b"\0", path))[1]

    async def read_part(self, path: bytes, offset: int) -> bytes:
        return (await self._talk.ask(Kind.READ_PART, b"%b\0%d" % (path, offset), path))[1]

    async def glob(self, pattern: bytes) -> list[bytes]:
        with _stating_the_limit(errno.E2BIG):
            return sorted((await self._talk.ask(Kind.GLOB, pattern, pattern))[1].split(b"\0")[:-1])

    async def output_of(self, argv: Sequence[bytes]) -> tuple[int, bytes]:
        with _stating_the_limit(errno.EFBIG):
            status, output = await self._talk.ask(Kind.CAPTURE, _program(argv, None), argv[0])
        return os.waitstatus_to_exitcode(status), output

    async def logs_written(self) -> None:
        await self.spooler.user_logs.written(self.user.uid)

    async def write_file(self, path: bytes, content: bytes, *, exclusive: bool = False) -> None:
        await self._talk.ask(Kind.CREATE if exclusive else Kind.WRITE, path + b"\0" + content, path)

    async def remove_file(self, path: bytes) -> None:
        await self._talk.ask(Kind.REMOVE, path, path)

    async def file_mode(self, path: bytes) -> int | None:
        with suppress(OSError):
            return (await self._talk.ask(Kind.STAT, path))[0]
        return None

    async def run(self, argv: Sequence[bytes], environment: Sequence[bytes] | None = None) -> int:
        status, _ = await self._talk.ask(Kind.RUN, _program(argv, environment), argv[0])
        return os.waitstatus_to_exitcode(status)

    async def run_once(self, argv: Sequence[bytes], environment: Sequence[bytes]) -> int:
        self._talk.hurries = True
        status, _ = await self._talk.ask(Kind.RUN_ONCE, _program(argv, environment), argv[0])
        return os.waitstatus_to_exitcode(status)

    def become(self, argv: Sequence[bytes], environment: Sequence[bytes] | None = None) -> int:
        self._exit = Kind.BECOME, _program(argv, environment)
        return 0

    def submit(
        self, spec: JobSpec, payload: Payload, *, held: bool = False, anew: bool = False
    ) -> Job:
        self.require_trust()
        if self._submitted_before:
            number = self._submitted_before.pop(0)
            return self.find(number)
        admission.check(self._engine.store, spec, payload)
        admission.check_caps(self.state.site, spec)
        self._check_priority(spec)
        for part in spec.parts:
            self._check_priority(replace(spec, priority=part.priority))
        parent = self.inside and self.state.attempt(self.inside.id)
        resubmissions, origin, job = self.spooler.resubmissions, None, None
        if parent and not (anew or spec.attached_to):
            origin = resubmissions.origin(parent, spec, payload)
            job = resubmissions.earlier_child(parent, origin, spec, payload)
        if parent and job:
            self._apply(events.Adopt(parent.id, job.id))
        else:
            histories = admission.dependency_histories(self.state, self.history, spec)
            number = parent.id.job if parent else 0
            self._apply(events.Submit(self.user, self.group, spec, held, number, histories, origin))
            job = self.state.jobs[self.state.last_job]
            self._engine.store.put_payload(job.id, payload)
            resubmissions.note(job)
            if spec.stays_listed:
                self.history.set_listed(job.id, spec.tasks)
        self._keep_receipt().jobs.append(job.id)
        return job

    def alter(self, job: Job, spec: JobSpec, payload: Payload | None = None) -> None:
        admission.check(self._engine.store, spec, payload or self.payload(job))
        if (spec.needs, spec.parts) != (job.spec.needs, job.spec.parts):
            admission.check_caps(self.state.site, spec)
        if spec.priority > job.spec.priority:
            self._check_priority(spec)
        histories = admission.dependency_histories(self.state, self.history, spec)
        self.apply(events.Alter(job.id, spec, self.user.name, histories))
        if payload:
            self._engine.store.put_payload(job.id, payload)

    def apply(self, event: events.Event) -> None:
        if not isinstance(event, events.TaskEvent | events.Alter | events.RuleTree):
            self.require_manager()
        elif event.job in self.state.jobs:
            self.require_control(self.state.jobs[event.job])
            if isinstance(event, events.SetHold | events.ReleaseHold) and event.hold != Hold.USER:
                self.require_manager()
        self._apply(event)
        self._keep_receipt()
        lists = isinstance(event, events.Define) and isinstance(event.definition, AccessList)
        if lists or isinstance(event, events.SetAccess):
            self.spooler.look_up_groups()

    def payload(self, job: Job) -> Payload:
        self.require_control(job)
        return self._engine.store.payload(job.id)

    def arguments_of(self, job: Job) -> tuple[bytes, ...]:
        self.require_control(job)
        if job.id not in self._arguments:  # It reads further ahead while the jobs come in a row.
            count = min(2 * len(self._arguments), 256) if job.id - 1 in self._arguments else 1
            self._arguments = self._engine.store.arguments(range(job.id, job.id + count))
        return self._arguments.get(job.id, ())

    def request(self, job: Job) -> bytes:
        return self._engine.store.outline(job.id).request

    async def usage(self, jobs: Iterable[Job]) -> dict[AttemptId, Usage]:
        running = (self.state.running.get(job.id, {}) for job in jobs if self.may_control(job))
        attempts = [attempt for tasks in running for attempt in tasks.values()]
        return await measuring.for_listing(self.spooler, attempts) if attempts else {}

    def unlist(self, job: Job, tasks: TaskSet) -> None:
        self.require_control(job)
        if listed := self.history.listed([job.id]).get(job.id):
            self.history.set_listed(job.id, listed - tasks)
            self._keep_receipt()

    async def changed(self, *jobs: int) -> None:
        self._wake = wake = asyncio.Event()
        with self.watching(jobs, lambda job: wake.set()):
            self._talk.send()
            if not self._interrupt and all(job in self.state.jobs for job in jobs):
                await wake.wait()
        if self._interrupt:
            signal, self._interrupt = self._interrupt, 0
            raise Interrupted(signal)

    def catch_interrupts(self) -> None:
        def note(signal: int) -> None:
            self._interrupt = signal
            if self._wake:
                self._wake.set()

        self._talk.on_interrupt = note
        self._talk.say(Kind.CATCH)

    @contextmanager
    def watching(self, jobs: Sequence[int], watcher: Watcher) -> Iterator[None]:
        watchers, keys = self._engine.watchers, set(jobs) or {ANY_JOB}
        for key in keys:
            watchers[key].add(watcher)
        self._waits(1)
        try:
            yield
        finally:
            self._waits(-1)
            for key in keys:
                watchers[key].discard(watcher)
                if not watchers[key]:
                    del watchers[key]

    def find(self, number: int) -> Job:
        """A live job, or one in the history."""
        job = self.state.jobs.get(number) or self.history.job(number)
        if job is None:
            raise NoSuchJob(number)
        return job

    def may_control(self, job: Job) -> bool:
        return not self._only_looks and super().may_control(job)

    def require_trust(self) -> None:
        if self._only_looks:
            raise NotPermitted(
                f"{self.host} may not act for a privileged user such as {self.user.name}; give "
                f"this command on the master, or add {self.host} to trusted_hosts in bpspool.toml"
            )

    def require_manager(self) -> None:
        self.require_trust()
        if not self.is_manager:
            raise NotPermitted(
                f"{self.user.name} is not a manager; ask one, who must be on the master "
                "or on one of trusted_hosts"
            )

    def require_control(self, job: Job) -> None:
        self.require_trust()
        if not self.may_control(job):
            raise NotPermitted(f"job {job.id} is {job.owner.name}'s; ask them, or a manager")

    def _check_priority(self, spec: JobSpec) -> None:
        policy = self.state.site.policy
        beats_others = policy.priority_first or "priority" in policy.preempt
        if spec.priority > 0 and beats_others and not self.is_manager:
            raise NotPermitted("here only managers set a priority above 0; ask one, or use 0")

    def _apply(self, event: events.Event) -> None:
        self._engine.apply(event, self.key)

    def _waits(self, calls: int) -> None:
        if self.inside:
            self._apply(events.Waits(self.inside.id, calls))

    def _say(self, kind: Kind, payload: bytes) -> None:
        before = len(self._talk.unsent)
        self._talk.say(kind, payload)
        if len(self._output) <= LARGEST_RECEIPT:
            self._output += self._talk.unsent[before:]

    def _keep_receipt(self) -> Receipt:
        self._receipt = self._receipt or Receipt(self.user.uid, time.time())
        self._engine.store.batch.receipts[self.key] = self._receipt
        return self._receipt

    def _attempt_named(self, text: str) -> Attempt | None:
        try:
            attempt = self.state.attempt(AttemptId(*map(int, text.split("."))))
        except (ValueError, TypeError):
            return None
        if attempt is None or self.may_control(self.state.jobs[attempt.id.job]):
            return attempt
        runs_as_caller = attempt.current.command.startswith(f"{self.user.name}@")
        return attempt if runs_as_caller else None


@contextmanager
def _stating_the_limit(number: int) -> Iterator[None]:
    """The client gives this errno for an answer that would be larger than it may send."""
    try:
        yield
    except OSError as error:
        if error.errno == number:
            error.strerror = TOO_LARGE
        raise


def _program(argv: Sequence[bytes], environment: Sequence[bytes] | None) -> bytes:
    """A negative count tells the client to keep its own environment."""
    count = -len(argv) if environment is None else len(argv)
    return NUMBER.pack(count) + b"".join(text + b"\0" for text in (*argv, *(environment or ())))
