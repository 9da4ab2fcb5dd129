"""When a source submits a pilot, lets one go, or backs off. It does no I/O and reads no clock."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

from nodeagent.protocol.messages import Machine
from spooler.model.pilot import Bounds, Pilot, PilotOffer, PilotStage, SiteJob, SourceRecord
from spooler.schedule.pilot_demand import PilotDemand

FIRST_PAUSE, LONGEST_PAUSE = 5, 600
SOUND_SECONDS = 30  # A pilot that is ended sooner than this after it joined has failed.
JOIN_SECONDS = 300  # From when the site is seen to run it.
SETTLE_SECONDS = 2  # For a new job to be listed, and for an idle pilot to be given work.
LEAVE_SECONDS = 5  # For a dismissed agent to end its job, before the site is told to.
CANCEL_AGAIN_SECONDS = 30
QUICKEST_POLL, SLOWEST_POLL = 1, 30
KINDS_REMEMBERED = 4
UNBOUNDED = Machine(slots=4096, cpus=4096, memory=1 << 50, architecture="", gpus=64)

LastWords = Callable[[Pilot], str]  # The end of its log.


class NodeProgress(NamedTuple):
    """A pilot's node."""

    machine: Machine | None = None  # None until it has joined.
    up: bool = False
    busy_at: float = 0  # When it last had a task.
    ends: float = 0  # 0 until the site has said.
    proven: bool = False  # A task has run to its end there.


def review(
    source: SourceRecord,
    nodes: Mapping[str, NodeProgress],
    want: PilotDemand,
    now: float,
    words: LastWords,
) -> None:
    """Moves each pilot on, by what has become of its node and by the work that waits."""
    for pilot in _staying(source):
        if (node := nodes.get(pilot.node)) is None:  # By `bpspool node remove`.
            let_go(pilot, now)
        elif node.machine:
            _review_joined(source, pilot, node, want, now, words)
        elif pilot.stage is PilotStage.STARTING and now > pilot.since + JOIN_SECONDS:
            _abandon(source, pilot, f"did not join in {JOIN_SECONDS} s", words(pilot), now)
    coming = _coming(source, nodes)
    coming.sort(key=lambda pilot: pilot.stage is PilotStage.QUEUED)
    for pilot in coming[: want.pilots]:
        pilot.wanted = now
    for pilot in coming[want.pilots :]:
        if pilot.stage is PilotStage.QUEUED and now >= pilot.wanted + source.settings.idle:
            let_go(pilot, now)


def _review_joined(
    source: SourceRecord,
    pilot: Pilot,
    node: NodeProgress,
    want: PilotDemand,
    now: float,
    words: LastWords,
) -> None:
    if pilot.stage is not PilotStage.UP:
        assert node.machine
        pilot.stage, pilot.since, pilot.wanted = PilotStage.UP, now, now
        _learn(source, node.machine)
    pilot.used |= node.busy_at > 0
    pilot.wanted = now if pilot.node in want.kept else max(pilot.wanted, node.busy_at)
    idle = now - pilot.wanted
    in_the_way = want.pilots > 0 and len(_staying(source)) >= source.settings.most and node.ends > 0
    if not node.up:
        _on_ended(source, pilot, node, now, words)
    elif idle >= source.settings.idle or (in_the_way and idle >= SETTLE_SECONDS):
        if want.pilots and not pilot.used:
            _fail(source, pilot, f"{_title(pilot)} joined, but could not take the work", now)
        else:
            _recover(source, pilot)
        let_go(pilot, now, LEAVE_SECONDS)
    elif node.proven or (pilot.used and now >= pilot.since + SOUND_SECONDS):
        pilot.proven = True
        _recover(source, pilot)


def _on_ended(
    source: SourceRecord, pilot: Pilot, node: NodeProgress, now: float, words: LastWords
) -> None:
    expired = 0 < node.ends <= now + SETTLE_SECONDS
    if pilot.stage is not PilotStage.UP:
        _abandon(source, pilot, f"ended before it joined: {pilot.remark}", words(pilot), now)
    elif now < pilot.since + SOUND_SECONDS and not (expired or pilot.proven):
        _abandon(source, pilot, "ended soon after it joined", words(pilot), now)
    else:
        let_go(pilot, now)


def on_listing(
    source: SourceRecord,
    listing: Mapping[str, SiteJob],
    nodes: Mapping[str, NodeProgress],
    now: float,
    words: LastWords,
) -> list[Pilot]:
    """Takes out, and gives, the pilots that the site no longer has. `listing` is by node."""
    gone = []
    for pilot in source.pilots:
        seen = listing.get(pilot.node)
        if seen:
            pilot.job, pilot.host, pilot.remark = seen.job, seen.host, seen.remark
        elif pilot.stage is PilotStage.QUEUED and now < pilot.submitted + SETTLE_SECONDS:
            continue
        else:
            pilot.remark = "the site no longer lists it"
        if seen is None or seen.over:
            if pilot.job and pilot.stage is not PilotStage.LEAVING:
                _on_ended(source, pilot, nodes.get(pilot.node, NodeProgress()), now, words)
            gone.append(pilot)
        elif pilot.stage is not PilotStage.LEAVING:
            _on_listed(source, pilot, seen, now)
    source.pilots = [pilot for pilot in source.pilots if pilot not in gone]
    return gone


def _on_listed(source: SourceRecord, pilot: Pilot, seen: SiteJob, now: float) -> None:
    if seen.stuck:
        _abandon(source, pilot, f"cannot start: {seen.remark}", "", now)
    elif seen.running:
        source.lifetime, source.objection = max(source.lifetime, seen.time_limit), ""
        if pilot.stage is PilotStage.QUEUED:
            pilot.stage, pilot.since = PilotStage.STARTING, now


def on_rejected(source: SourceRecord, pilot: Pilot, said: str, now: float) -> None:
    """It is looked for once more, since a site that timed out may still have taken it."""
    _fail(source, pilot, said, now)
    let_go(pilot, now)


def let_go(pilot: Pilot, now: float, grace: float = 0) -> None:
    if pilot.stage is not PilotStage.LEAVING:
        pilot.stage, pilot.since, pilot.cancel_at = PilotStage.LEAVING, now, now + grace


def due_for_cancel(source: SourceRecord, now: float) -> Iterator[str]:
    for pilot in source.pilots:
        if pilot.stage is PilotStage.LEAVING and pilot.job and now >= pilot.cancel_at:
            pilot.cancel_at = now + CANCEL_AGAIN_SECONDS
            yield pilot.job


def next_pilot(
    source: SourceRecord,
    nodes: Mapping[str, NodeProgress],
    want: PilotDemand,
    sized: bool,
    now: float,
    taken: Container[str] = (),
) -> Pilot | None:
    """One at a time while they fail, and until their size is known."""
    at_once = want.pilots if sized and not source.failures else min(want.pilots, 1)
    full = len(source.pilots) >= source.settings.most
    if full or now < retry_time(source) or len(_coming(source, nodes)) >= at_once:
        return None
    source.serial += 1
    while f"{source.name}-{source.serial}" in taken:
        source.serial += 1
    source.pilots.append(Pilot(f"{source.name}-{source.serial}", now, now, wanted=now))
    return source.pilots[-1]


def room(source: SourceRecord) -> int:
    """How many it may have on their way. Work beyond that is for the next source."""
    if source.objection:  # Sites also queue what can never start.
        return 0
    joined = sum(pilot.stage is PilotStage.UP for pilot in source.pilots)
    return len(_staying(source)) - joined if source.failures else source.settings.most - joined


def retry_time(source: SourceRecord) -> float:
    if not source.failures:
        return 0
    return source.failed_at + min(FIRST_PAUSE << min(source.failures - 1, 20), LONGEST_PAUSE)


def next_poll(polled: float, last_activity: float) -> float:
    """The site is asked at once after something has happened, and ever less often after that."""
    if last_activity > polled:
        return polled + QUICKEST_POLL / 4
    return polled + min(max((polled - last_activity) / 2, QUICKEST_POLL), SLOWEST_POLL)


def offer(source: SourceRecord, bounds: Bounds, uid: int, architecture: str) -> PilotOffer:
    """What its pilots have been or, before the first, the most that its options allow."""
    slots = min(bounds.slots or UNBOUNDED.slots, UNBOUNDED.slots)
    gpus = UNBOUNDED.gpus if bounds.gpus is None else bounds.gpus
    bound = Machine(slots, slots, bounds.memory or UNBOUNDED.memory, architecture, gpus)
    machines, lifetime = source.machines or (bound,), source.lifetime or bounds.lifetime
    sized = bool(source.machines or bounds.slots)
    return PilotOffer(source.name, uid, source.settings.most, machines, lifetime, sized)


def news(source: SourceRecord, now: float) -> Iterator[str]:
    """For the jobs that wait for it."""
    if source.failures:
        yield f"the last pilot of {source.name} failed: {source.complaint}"
        if (pause := retry_time(source) - now) > 0:
            yield f"the next pilot of {source.name} is submitted in {pause + 0.5:.0f} s"
    elif source.objection:
        yield f"the site objected to the options of {source.name}: {source.objection}"
    for pilot in [each for each in _staying(source) if each.stage is not PilotStage.UP][:1]:
        yield f"{_title(pilot)} is {pilot.stage}" + f": {pilot.remark}" * bool(pilot.remark)
    if sum(pilot.stage is PilotStage.UP for pilot in source.pilots) >= source.settings.most:
        yield f"{source.name} has as many pilots as --max-pilots {source.settings.most} allows"


def _staying(source: SourceRecord) -> list[Pilot]:
    return [pilot for pilot in source.pilots if pilot.stage is not PilotStage.LEAVING]


def _coming(source: SourceRecord, nodes: Mapping[str, NodeProgress]) -> list[Pilot]:
    """Until its time is known, one that has joined takes no job that states a run time."""
    staying = _staying(source)
    return [
        each for each in staying if each.stage is not PilotStage.UP or not nodes[each.node].ends
    ]


def _learn(source: SourceRecord, machine: Machine) -> None:
    def covers(one: Machine, other: Machine) -> bool:
        amounts = ((each.slots, each.memory, each.gpus) for each in (one, other))
        return one.gpu_model == other.gpu_model and all(map(int.__ge__, *amounts))

    if not any(covers(known, machine) for known in source.machines):
        kept = (known for known in source.machines if not covers(machine, known))
        source.machines = (*kept, machine)[-KINDS_REMEMBERED:]


def _abandon(source: SourceRecord, pilot: Pilot, what: str, said: str, now: float) -> None:
    _fail(source, pilot, f"{_title(pilot)} {what}" + f"; its log: {said}" * bool(said), now)
    let_go(pilot, now)


def _fail(source: SourceRecord, pilot: Pilot, complaint: str, now: float) -> None:
    """Pilots that were submitted together count as one failure."""
    if pilot.submitted >= source.failed_at or not source.failures:
        source.failures, source.failed_at = source.failures + 1, now
    source.complaint = complaint


def _recover(source: SourceRecord, pilot: Pilot) -> None:
    if pilot.submitted >= source.failed_at:
        source.failures, source.complaint = 0, ""


def _title(pilot: Pilot) -> str:
    return f"pilot {pilot.node}" + f" (the site's job {pilot.job})" * bool(pilot.job)
