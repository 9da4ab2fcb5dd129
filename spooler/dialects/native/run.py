"""The spooler's half of `bpspool run`, which has become the C client by now."""

import os
from functools import partial

import msgspec
from msgspec.structs import replace

from nodeagent.protocol.attempt import Need
from nodeagent.protocol.text import printable
from spooler.core import master_load
from spooler.dialects.attach import attend_script, status_of, submit_attached
from spooler.dialects.call import Call
from spooler.dialects.remains import describe_kept, name_programs
from spooler.dialects.submitter import requested_placement, user_rules
from spooler.model.attempt import Leftovers
from spooler.model.job import JobSpec, Payload, Placement
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.model.requests import RunOptions
from spooler.schedule.requests import over_caps


async def run(call: Call) -> int:
    """Its arguments are a RunOptions in JSON, the job's name, and the command."""
    call.command = "bpspool"
    try:
        encoded, name, *argv = call.arguments
        options = msgspec.json.decode(encoded, type=RunOptions)
    except ValueError:
        raise Refusal("this command is private; use `bpspool run`") from None
    placement = options.placement or requested_placement(call)
    site = call.state.site
    moves_script = not placement and site.login_node and site.placement is Placement.NODE
    elastic = _is_elastic(options, Placement.AUTO if moves_script else placement or site.placement)
    _check_repeating(options, placement or call.state.site.placement)
    slots = asked = options.slots or 1
    if options.private and len(call.state.nodes) == 1 and not call.state.site.pilots:
        slots = min(slots, call.state.nodes[call.host].slots or slots)
    if slots < asked:
        call.err(f"bpspool: this machine is the only node, so the job gets its {slots} slots\n")
    needs = _needs(call, options, slots)
    payload = Payload(
        argv=tuple(map(os.fsencode, argv)),
        directory=call.directory,
        environment=tuple(name + b"=" + value for name, value in call.environment.items()),
        umask=call.umask,
        stdout=options.log or os.fsencode(os.devnull),
        rules=await user_rules(call) + options.rules,
        commands=call.dialect,
    )
    spec = JobSpec(printable(name), "native", needs, placement=placement)
    if elastic:
        own = Placement.NODE if moves_script else Placement.AUTO
        spec = replace(spec, placement=own, elastic=True, max_slots=options.max_slots)
    on_node = not elastic and (placement or site.placement) is Placement.NODE
    job = submit_attached(call, spec, payload)
    if options.prints_id:
        call.out(f"{job.id}\n")
    await call.flush()
    if job.id in call.state.jobs and not job.started:
        verdict = call.scheduler.explain(job, call.state.now)
        full = master_load.obstacle(call.state, job) if verdict.possible else None
        call.notice(f"bpspool: job {job.id} waits: {full.cause if full else verdict.summary}\n")
        if not verdict.possible and verdict.remedy:
            call.hint(verdict.remedy)
        if call.state.site.pilots:
            call.notice(f"hint: `bpspool why {job.id}` tells more, in the site's own words\n")
    record = await attend_script(call, job)
    if isinstance(record, Leftovers):
        return _leave(call, job.id, record)
    wanted = min(record.peak_programs, sum(n.slots for n in call.state.nodes.values() if n.up))
    if wanted > asked and record.slot_seconds is None:
        call.err(
            f"bpspool: job {job.id} ran {record.peak_programs} programs at once on "
            f"{asked} slot{'s' * (asked > 1)}; ask for --slots {wanted}\n"
        )
    if on_node and not placement and record.grant and len(record.grant.shares) > 1:
        call.err(
            f"bpspool: job {job.id} had slots on {len(record.grant.shares)} nodes, and ran on the "
            "first; --placement auto spreads its programs\n"
        )
    status = status_of(call, record)
    if record.kept and record.kept.path and not record.succeeded:
        kept = printable(describe_kept(record.kept, call.state.now))
        call.err(f"bpspool: job {job.id} failed, and {kept}\n")
    return status


def _is_elastic(options: RunOptions, placement: Placement) -> bool:
    fixer = "--slots" if options.slots else f"the placement {placement}"
    elastic = not options.slots and placement is Placement.AUTO
    given = {"--max-slots": options.max_slots, "--need": any(rule.need for rule in options.rules)}
    for option in () if elastic else filter(given.get, given):
        raise Refusal(f"{option} is for an elastic job, and {fixer} fixes the grant; drop one")
    return elastic


def _check_repeating(options: RunOptions, placement: Placement) -> None:
    for rule in options.rules if placement is not Placement.AUTO else ():
        if rule.retries or rule.awaits_repair:
            cause = f"{rule.source} is for moved programs, and the placement {placement} moves none"
            raise Refusal(f"{cause}; give --placement auto")


def _needs(call: Call, options: RunOptions, slots: int) -> Needs:
    """A job waits for nodes to join, but not for larger ones."""
    plain = Needs(min_slots=slots, max_slots=slots, run_time=options.run_time)
    needs = replace(plain, memory=options.memory, gpus=options.gpus)
    could_run = partial(call.scheduler.could_ever_run, call.user, call.group)
    capped = any(over_caps(needs, call.state.site))  # The submission says so.
    if needs != plain and not capped and could_run(plain) and not could_run(needs):
        given = " and ".join(["--mem"] * bool(needs.memory) + ["--gpus"] * bool(needs.gpus))
        cause = f"no node that you may use has {Need(1, needs.memory, needs.gpus)}"
        raise Refusal(f"{given}: {cause}; `qhost` shows what they have, so ask for less")
    return needs


def _leave(call: Call, job: int, leftovers: Leftovers) -> int:
    names = printable(name_programs(leftovers.programs)) or "programs"
    call.notice(
        f"bpspool: the script left {names} running, so job {job} goes on; "
        f"`bpspool wait {job}` waits for it, and `bpspool cancel {job}` ends it\n"
    )
    return -leftovers.script.signal or leftovers.script.status
