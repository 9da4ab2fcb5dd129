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
from spooler.model.pilot import Pilot, SourceRecord
from spooler.model.refusal import NotPermitted, Refusal
from spooler.provision import pilot_rules
from spooler.provision.sites import scheduler_named

MOST_SOURCES = 16
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,30}")


async def add(call: LiveCall, request: requests.AddPilots) -> None:
    call.require_manager()
    pilots, settings = call.spooler.pilots, request.settings
    if call.user.uid != os.getuid():
        raise NotPermitted("pilots run as the spooler's own user; give this command as that user")
    scheduler_named(settings.scheduler).options(settings.options)
    name = request.name or _name_for(call, request)
    if not _NAME.fullmatch(name):
        raise Refusal(f"{name!r} cannot name a source; use a letter, then letters, digits and _")
    if live := pilots.sources.get(name):
        if live.source.removed or not _is_same(live.source, request):
            raise Refusal(f"there is a source {name} already; run `bpspool pilot remove {name}`")
        live.source.settings, live.source.access = settings, request.access
        live.source.failures, live.source.complaint = 0, ""
        pilots.publish()
    elif len(pilots.sources) >= MOST_SOURCES:
        raise Refusal(f"there are {MOST_SOURCES} sources of pilots already; remove one first")
    else:
        live = pilots.add(SourceRecord(name, settings, request.access))
    stranded = pilots.on_loopback and not pilots.is_open
    live.source.objection = await live.trial()
    call.reply(requests.PilotsAdded(name, live.source.objection, stranded))


def _name_for(call: LiveCall, request: requests.AddPilots) -> str:
    """The same options again mean the same source."""
    sources, scheduler = call.spooler.pilots.sources, request.settings.scheduler
    for name, live in sources.items():
        if _is_same(live.source, request) and not live.source.removed:
            return name
    names = (f"{scheduler}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if name not in sources)


def _is_same(source: SourceRecord, request: requests.AddPilots) -> bool:
    ours, theirs = source.settings, request.settings
    return (ours.scheduler, ours.options) == (theirs.scheduler, theirs.options)


async def remove(call: LiveCall, request: requests.RemovePilots) -> None:
    call.require_manager()
    pilots = call.spooler.pilots
    if (live := pilots.sources.get(request.name)) is None:
        raise Refusal(f"there is no source {request.name!r}; `bpspool pilot list` names them")
    busy = sum(len(call.state.hosted.get(pilot.node, ())) for pilot in live.source.pilots)
    if busy and not request.force:
        raise Refusal(f"tasks run on the pilots of {request.name}; wait, or end them with --force")
    call.reply(await pilots.remove(live))


async def end(call: LiveCall, request: requests.EndPilots) -> None:
    call.require_manager()
    call.reply(await call.spooler.pilots.pause())


async def listing(call: LiveCall, request: requests.PilotsQuery) -> None:
    call.reply([_source_status(call, live) for live in call.spooler.pilots.sources.values()])


def _source_status(call: LiveCall, live: PilotSource) -> requests.SourceStatus:
    source, settings = live.source, live.source.settings
    return requests.SourceStatus(
        name=source.name,
        scheduler=settings.scheduler,
        options=settings.options,
        max_pilots=settings.most,
        idle=settings.idle,
        failures=source.failures,
        retry_in=max(0, pilot_rules.retry_time(source) - time.time()),
        message=source.complaint or live.trouble or source.objection,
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


ANSWERS: dict[type[requests.BaseRequest], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.AddPilots: add,
    requests.RemovePilots: remove,
    requests.EndPilots: end,
    requests.PilotsQuery: listing,
}
