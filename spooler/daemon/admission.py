"""The checks that every job passes, whichever command submits it."""

import re

import msgspec
from msgspec.structs import replace

from spooler import classad
from spooler.core.state import State
from spooler.daemon.mail import address_of
from spooler.dialects.registry import DIALECTS
from spooler.model.events import DependencyHistory
from spooler.model.job import Condition, JobSpec, Payload, Placement
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.model.site import Site
from spooler.schedule.requests import over_caps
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
    except UnicodeError:
        raise Refusal("a name or an expression of the job is not UTF-8; correct it") from None
    except OverflowError:
        raise Refusal("a number of the job is over 2^63, which is the limit; correct it") from None
    if size > MAX_PAYLOAD:
        raise Refusal(f"the job is over {MAX_PAYLOAD >> 20} MB; keep its data in files")
    _check_spec(spec)
    _check_parts(spec)
    texts = (*payload.argv, *payload.environment, payload.directory, payload.stdin, payload.stdout)
    if b"\0" in b"".join(texts) + (payload.stderr or b""):
        raise Refusal("an argument, a path or a variable has a NUL byte in it; remove that")
    if not payload.argv and payload.script is None:
        raise Refusal("the job has no command; name a program")
    if obstacle := store.obstacle(4 * size):
        raise Refusal(obstacle)


def check_caps(site: Site, spec: JobSpec) -> None:
    """The scheduler keeps to them anyway; this tells the user at once."""
    if 0 < site.requests.max.tasks < len(spec.tasks):
        raise Refusal(f"this site allows {site.requests.max.tasks:,} tasks a job at most; split it")
    for needs in (spec.needs, *(part.needs for part in spec.parts)):
        for objection in over_caps(needs, site):
            raise Refusal(f"{objection}; ask for less")


def _check_spec(spec: JobSpec) -> None:
    needs = spec.needs
    if len(spec.name) > MAX_NAME or not spec.name.isprintable():
        raise Refusal(f"a job's name has at most {MAX_NAME} printable characters; choose another")
    if not 0 <= needs.min_slots <= min(needs.max_slots, MAX_SLOTS):
        raise Refusal(f"a job asks for at most {MAX_SLOTS:,} slots; ask for fewer")
    amounts = (needs.per_node, needs.whole_nodes, needs.memory, needs.memory_limit, needs.gpus)
    times = (needs.run_time, needs.warning_time, spec.not_before, spec.max_running, spec.lease)
    if not all(0 <= n < 2**62 for n in (*amounts, *times, *dict(needs.consumables).values())):
        raise Refusal("an amount or a time is negative or too large; keep it from 0 to 2^62")
    placements = (None, Placement.AUTO, *[Placement.NODE] * bool(spec.attached_to))
    if spec.elastic and (needs.max_slots != 1 or spec.placement not in placements):
        raise Refusal(
            "an elastic job's programs take slots one by one; drop its slots and placement"
        )
    if not 0 <= spec.max_slots <= MAX_SLOTS:
        raise Refusal(f"max_slots is from 0, for no cap, to {MAX_SLOTS:,}; correct it")
    if not spec.lease and (needs.runs_nothing or any(p.needs.runs_nothing for p in spec.parts)):
        raise Refusal("only a claim runs nothing; give it a lease")
    if spec.lease and (spec.array or not needs.whole_nodes):
        raise Refusal("a claim is for one or more whole nodes; correct its count")
    if (array := spec.array) is not None and not (array.sound and array.last <= MAX_TASK):
        raise Refusal(f"an array has at least one task, numbered up to {MAX_TASK:,}")
    for address in spec.mail_to if spec.mail_on else ():
        if not _ADDRESS.fullmatch(address_of(address, "owner")):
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
    if spec.staged and not DIALECTS[spec.dialect].transfers_files:
        raise Refusal("only HTCondor's jobs transfer files; copy them in the script")
    if job_rules := spec.job_rules:
        numbers = (job_rules.cancel_signal, job_rules.hold_signal)
        if not (0 <= job_rules.grace < 2**31 and all(0 < number <= 64 for number in numbers)):
            raise Refusal(
                "a signal is from 1 to 64, and the wait after it under 2^31 s; correct it"
            )


def check_names(state: State, needs: Needs) -> None:
    """A dialect says these things in its own words first; this serves `spooler.api`."""
    queues = [
        alias for queue in state.site.queues.values() for alias in (queue.name, *queue.aliases)
    ]
    for name in needs.queues:
        if _PLAIN_NAME.fullmatch(name) and name not in queues:
            raise Refusal(f"there is no queue {name!r}; choose among {', '.join(queues)}")
    for name, _ in needs.consumables:
        if name not in state.site.consumables:
            raise Refusal(f"there is no consumable {name!r}; an admin defines them in [policy]")


def dependency_histories(
    state: State, history: StoredHistory, spec: JobSpec
) -> dict[int, DependencyHistory]:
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
            found[number] = DependencyHistory(job.started > 0, history.failed_tasks(job), failed)
    return found
