"""The checks that every job passes, whichever command submits it."""

import re

import msgspec
from msgspec.structs import replace

from spooler import classad
from spooler.core.state import State
from spooler.model.events import Past
from spooler.model.job import Condition, JobSpec, Payload
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.store.history import StoredHistory
from spooler.store.store import Store

MAX_PAYLOAD = 20 << 20
MAX_NAME = 1024
MAX_SLOTS = 10_000_000
MAX_TASK = 2**31 - 1
_PLAIN_NAME = re.compile(r"[\w.-]+")
_ADDRESS = re.compile(r"\w[\w.+=%-]*(@[\w.-]+)?")


def check(store: Store, spec: JobSpec, payload: Payload) -> None:
    try:
        size = len(msgspec.msgpack.encode((spec, payload)))
    except (UnicodeError, OverflowError) as error:
        raise Refusal(f"the job cannot be stored: {error}; use plain text and numbers") from None
    if size > MAX_PAYLOAD:
        raise Refusal(f"the job is over {MAX_PAYLOAD >> 20} MB; keep its data in files")
    _check_spec(spec)
    _check_parts(spec)
    texts = (*payload.argv, *payload.environment, payload.directory, payload.stdin, payload.stdout)
    if b"\0" in b"".join(texts) + (payload.stderr or b""):
        raise Refusal("an argument, a path or a variable has a NUL byte in it; remove that")
    if not payload.argv and payload.script is None:
        raise Refusal("the job has no command; name a program")
    if store.trouble or not store.reserve.has_room(4 * size):
        raise Refusal(
            f"the spooler's disk is full, so no job was submitted; "
            f"have an admin free space in {store.path.parent}"
        )


def _check_spec(spec: JobSpec) -> None:
    needs = spec.needs
    if len(spec.name) > MAX_NAME or not spec.name.isprintable():
        raise Refusal(f"a job's name has at most {MAX_NAME} printable characters; choose another")
    if not 0 <= needs.min_slots <= min(needs.max_slots, MAX_SLOTS):
        raise Refusal(f"a job asks for at most {MAX_SLOTS:,} slots; ask for fewer")
    amounts = (needs.per_node, needs.whole_nodes, needs.memory, needs.memory_limit, needs.gpus)
    times = (needs.run_time, needs.warning_time, spec.not_before, spec.max_running, spec.lease)
    if not all(0 <= n < 2**62 for n in (*amounts, *times, *dict(needs.consumables).values())):
        raise Refusal("an amount or a time is negative or too large; correct it")
    if spec.lease and (spec.array or not needs.whole_nodes):
        raise Refusal("a claim is for one or more whole nodes; correct its count")
    if (array := spec.array) is not None and not (array.sound and array.last <= MAX_TASK):
        raise Refusal(f"an array has at least one task, numbered up to {MAX_TASK:,}")
    for address in spec.mail_to:
        if not _ADDRESS.fullmatch(address):
            raise Refusal(f"{address!r} is not a mail address; write USER or USER@HOST")
    for text in filter(None, (needs.requirements, needs.rank, *dict(needs.attributes).values())):
        try:
            classad.parse(text)
        except classad.ClassAdError as error:
            raise Refusal(f"{text[:80]!r}: {error}") from None


def _check_parts(spec: JobSpec) -> None:
    rest = spec.tasks
    for part in spec.parts:
        _check_spec(replace(spec, needs=part.needs))
        if not part.tasks.sound or part.tasks.step != rest.step or part.tasks - rest:
            raise Refusal("a task is in two parts, or a part is outside the array; correct them")
        rest -= part.tasks
    if spec.parts and (rest or spec.lease or spec.attached_to):
        raise Refusal("parts are for a batch array, and hold all of its tasks; correct them")
    if spec.held and not (spec.held.sound and spec.held & spec.tasks == spec.held):
        raise Refusal("a held task is outside the array; correct that")
    if spec.staged and spec.dialect != "condor":
        raise Refusal("only HTCondor's jobs transfer files; copy them in the script")
    if conduct := spec.conduct:
        numbers = (conduct.cancel_signal, conduct.hold_signal)
        if not (0 <= conduct.grace < 2**31 and all(0 < number <= 64 for number in numbers)):
            raise Refusal("a signal or the time to wait after it is out of range; correct it")


def check_names(state: State, needs: Needs) -> None:
    """A dialect says these things in its own words first; this serves `spooler.api`."""
    queues = [
        alias for queue in state.site.queues.values() for alias in (queue.name, *queue.aliases)
    ]
    for name in needs.queues:
        if _PLAIN_NAME.fullmatch(name) and name not in queues:
            raise Refusal(f"there is no queue {name!r}; choose among {', '.join(queues)}")
    for name, _ in needs.consumables:
        if name not in state.site.policy.consumables:
            raise Refusal(f"there is no consumable {name!r}; an admin defines them in [policy]")


def past(state: State, history: StoredHistory, spec: JobSpec) -> dict[int, Past]:
    """How the jobs that it depends on have fared so far, where that matters."""
    found = {}
    judged = [each for each in spec.dependencies if each.condition is not Condition.ENDED]
    trees = {each.job for each in judged if each.tree}
    for number in {each.job for each in judged}:
        if job := state.jobs.get(number) or history.job(number):
            tree = [job]
            if number in trees:
                tree += history.descendants(job)
                tree += [state.jobs[each] for each in state.descendants.get(number, ())]
            failed = any(member.failed for member in tree)
            found[number] = Past(job.started > 0, history.failed_tasks(job), failed)
    return found
