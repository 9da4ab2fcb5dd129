"""Answers the requests that concern pilots."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from itertools import count
from math import inf
from typing import Any

from spooler.daemon.live_call import LiveCall
from spooler.daemon.pilot_source import PilotSource
from spooler.model import requests
from spooler.model.pilot import Pilot, Source
from spooler.model.refusal import NotPermitted, Refusal
from spooler.provision import pilot_rules
from spooler.provision.sites import scheduler_named

MOST_SOURCES = 16
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,30}")


async def add(call: LiveCall, request: requests.AddPilots) -> None:
    call.require_manager()
    pilots, terms = call.spooler.pilots, request.terms
    if call.user.uid != os.getuid():
        raise NotPermitted("pilots run as the spooler's own user; give this command as that user")
    scheduler_named(terms.scheduler).options(terms.options)
    name = request.name or _name_for(call, request)
    if not _NAME.fullmatch(name):
        raise Refusal(f"{name!r} cannot name a source; use a letter, then letters, digits and _")
    if tended := pilots.sources.get(name):
        if tended.source.removed or not _is_same(tended.source, request):
            raise Refusal(f"there is a source {name} already; run `bpspool pilot remove {name}`")
        tended.source.terms, tended.source.access = terms, request.access
        tended.source.failures, tended.source.complaint = 0, ""
        pilots.publish()
    elif len(pilots.sources) >= MOST_SOURCES:
        raise Refusal(f"there are {MOST_SOURCES} sources of pilots already; remove one first")
    else:
        tended = pilots.add(Source(name, terms, request.access))
    stranded = pilots.on_loopback and not pilots.is_open
    tended.source.objection = await tended.trial()
    call.reply(requests.PilotsAdded(name, tended.source.objection, stranded))


def _name_for(call: LiveCall, request: requests.AddPilots) -> str:
    """The same options again mean the same source."""
    sources, scheduler = call.spooler.pilots.sources, request.terms.scheduler
    for name, tended in sources.items():
        if _is_same(tended.source, request) and not tended.source.removed:
            return name
    names = (f"{scheduler}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if name not in sources)


def _is_same(source: Source, request: requests.AddPilots) -> bool:
    ours, theirs = source.terms, request.terms
    return (ours.scheduler, ours.options) == (theirs.scheduler, theirs.options)


async def remove(call: LiveCall, request: requests.RemovePilots) -> None:
    call.require_manager()
    pilots = call.spooler.pilots
    if (tended := pilots.sources.get(request.name)) is None:
        raise Refusal(f"there is no source {request.name!r}; `bpspool pilot list` names them")
    busy = sum(len(call.state.hosted.get(pilot.node, ())) for pilot in tended.source.pilots)
    if busy and not request.force:
        raise Refusal(
            f"tasks run on the pilots of {request.name}; wait, or put them back in the queue "
            "with --force"
        )
    call.reply(await pilots.remove(tended))


async def end(call: LiveCall, request: requests.EndPilots) -> None:
    call.require_manager()
    call.reply(await call.spooler.pilots.pause())


async def listing(call: LiveCall, request: requests.PilotsQuery) -> None:
    call.reply([_source_status(call, tended) for tended in call.spooler.pilots.sources.values()])


def _source_status(call: LiveCall, tended: PilotSource) -> requests.SourceStatus:
    source, terms = tended.source, tended.source.terms
    return requests.SourceStatus(
        name=source.name,
        scheduler=terms.scheduler,
        options=terms.options,
        max_pilots=terms.most,
        idle=terms.idle,
        failures=source.failures,
        retry_in=max(0, pilot_rules.retry_time(source) - time.time()),
        message=source.complaint or tended.trouble or source.objection,
        pilots=[_pilot_status(call, pilot) for pilot in source.pilots],
    )


def _pilot_status(call: LiveCall, pilot: Pilot) -> requests.PilotStatus:
    node = call.state.nodes.get(pilot.node)
    return requests.PilotStatus(
        node=pilot.node,
        state=pilot.stage,
        site_job=pilot.job,
        host=pilot.host,
        slots=node.slots if node else 0,
        slots_used=call.state.scheduler.slots_used(pilot.node),
        time_left=max(0, node.ends - time.time()) if node and 0 < node.ends < inf else None,
        message=pilot.remark,
    )


ANSWERS: dict[type[requests.Request], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.AddPilots: add,
    requests.RemovePilots: remove,
    requests.EndPilots: end,
    requests.PilotsQuery: listing,
}
