"""Names the parts of the configuration that are not in force, and keeps qconf's in step with it."""

import pwd
from collections.abc import Iterator

from spooler.core.site import AS_FILED
from spooler.core.state import State
from spooler.daemon.configuration import Settings
from spooler.dialects.gridengine import references, sources
from spooler.dialects.gridengine.definitions import unhonoured
from spooler.model.events import Define
from spooler.model.site import SECTIONS


def unapplied(settings: Settings, listen: str | None, state: State) -> Iterator[str]:
    """`listen` is what the spooler was started with."""
    restart = "takes effect after `bpspool down` and `bpspool up`"
    if settings.listen not in (None, listen):
        yield f"listen = {settings.listen} {restart}; nodes then need the new address"
    if settings.slots not in (None, state.nodes[state.site.master].slots):
        yield f"slots = {settings.slots} {restart}"
    for name in settings.managers:
        try:
            pwd.getpwnam(name)
        except (KeyError, ValueError):
            yield f"managers: there is no user {name!r} on the master; check the spelling"
    yield from unapplied_definitions(state)


def unapplied_definitions(state: State) -> Iterator[str]:
    for (section, name), path in state.configured.sources.items():
        definition = getattr(state.site, section).get(name)
        yield from sources.overrides(state.configured, section, name, definition)
        if definition:
            yield from unhonoured(definition)
            faults = references.faults(definition, state.site)
            yield from (f"{path}: {name}: {fault}; {cure}" for fault, cure in faults)
    if (queue := state.site.requests.default.queue) and not state.scheduler.queue_named(queue):
        yield f"requests.default.queue: there is no queue {queue!r}, so such jobs wait; correct it"


def changes_from_files(state: State) -> Iterator[tuple[Define, str]]:
    """What the files have changed in definitions that qconf has too, each with a line to say."""
    for model, section in SECTIONS.items():
        for name in [name for each, name in state.definitions if each == section]:
            own, now = (
                state.definitions[section, name],
                getattr(state.configured, section).get(name),
            )
            before = state.definitions.get((AS_FILED + section, name), now)
            if before == now and (AS_FILED + section, name) in state.definitions:
                continue
            merged, line = sources.merged(before, now, own), ""
            if before != now and own not in (before, now):
                path = state.configured.sources.get((section, name), "the files")
                line = f"{name} has changed in {path} since qconf changed it; "
                line += "that change is in force" if now else "qconf's version stays"
            yield Define(merged or model(name), remove=merged is None), line
