"""Names the parts of the configuration that are not in force."""

import pwd
from collections.abc import Iterator

from spooler.core.state import State
from spooler.daemon.configuration import Settings
from spooler.dialects.gridengine.definitions import unhonoured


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
    for section in ("queues", "environments"):
        for name, definition in getattr(state.configured, section).items():
            if state.definitions.get((section, name), definition) != definition:
                yield f"qconf has changed {name}, which overrides the files; change it with qconf"
            else:
                yield from unhonoured(definition)
