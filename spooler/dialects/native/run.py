"""The spooler's half of `bpspool run`, which has become the C client by now."""

import os

import msgspec

from spooler.dialects.attach import Input, attend, status_of, submit_attached
from spooler.dialects.call import Call
from spooler.dialects.text import printable
from spooler.dialects.user_rules import requested_placement, user_rules
from spooler.model.job import JobSpec, Payload, Placement
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.model.requests import RunOptions


async def run(call: Call) -> int:
    """Its arguments are a RunOptions in JSON, the job's name, and the command."""
    call.command = "bpspool"
    try:
        encoded, name, *argv = call.arguments
        options = msgspec.json.decode(encoded, type=RunOptions)
    except ValueError:
        raise Refusal("this command is private; use `bpspool run`") from None
    slots = options.slots
    if options.private and len(call.state.nodes) == 1 and not call.state.site.pilots:
        slots = min(slots, call.state.nodes[call.host].slots or slots)
    if slots < options.slots:
        call.err(f"bpspool: this machine is the only node, so the job gets its {slots} slots\n")
    needs = Needs(min_slots=slots, max_slots=slots)
    placement = options.placement or requested_placement(call)
    payload = Payload(
        argv=tuple(map(os.fsencode, argv)),
        directory=call.directory,
        environment=tuple(name + b"=" + value for name, value in call.environment.items()),
        umask=call.umask,
        rules=await user_rules(call) + options.rules,
        commands=call.dialect,
    )
    spec = JobSpec(printable(name), "native", needs, placement=placement)
    on_node = (placement or call.state.site.placement) is Placement.NODE
    by_ghost = on_node and not call.state.nodes[call.host].slots
    job = submit_attached(call, spec, payload, repeatable=by_ghost or not options.streamed)
    await call.flush()
    if job.id in call.state.jobs and not job.started:
        verdict = call.state.scheduler.explain(job, call.state.now)
        call.aside(f"bpspool: job {job.id} waits: {verdict.summary}\n")
        if not verdict.possible and verdict.remedy:
            call.hint(verdict.remedy)
        if call.state.site.pilots:
            call.aside(f"hint: `bpspool why {job.id}` tells more, in the site's own words\n")
    record = await attend(call, job, given=Input(options.streamed, options.offset, by_ghost))
    if record.peak_programs > options.slots:
        call.err(
            f"bpspool: job {job.id} ran {record.peak_programs} programs at once on "
            f"{options.slots} slot{'s' * (options.slots > 1)}; "
            f"ask for --slots {record.peak_programs}\n"
        )
    if on_node and not placement and record.grant and len(record.grant.shares) > 1:
        call.err(
            f"bpspool: job {job.id} had slots on {len(record.grant.shares)} nodes, and ran on the "
            "first; --placement auto spreads its programs\n"
        )
    return status_of(call, record)
