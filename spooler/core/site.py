"""Keeps the site's definitions: those of the files, with qconf's laid over them."""

from msgspec.structs import replace

from spooler.core.effects import Effects, Greet, SaveDefinition
from spooler.core.nodes import is_spared
from spooler.core.outcome import node_changed
from spooler.core.state import State
from spooler.model import events
from spooler.model.site import SECTIONS


def on_configure(state: State, event: events.Configure) -> Effects:
    state.configured = event.site
    overlay(state)
    master = state.nodes.get(state.site.master)
    if master and master.spared != is_spared(state, master):
        master.spared = not master.spared
        yield from node_changed(state, master)
    yield from (Greet(node.name) for node in state.nodes.values() if node.connected)


def on_define(state: State, event: events.Define) -> Effects:
    key = SECTIONS[type(event.definition)], event.definition.name
    state.definitions[key] = None if event.remove else event.definition
    overlay(state)
    yield SaveDefinition(*key, state.definitions[key])


def overlay(state: State) -> None:
    sections = {section: dict(getattr(state.configured, section)) for section in SECTIONS.values()}
    for (section, name), definition in state.definitions.items():
        if definition is None:
            sections[section].pop(name, None)
        else:
            sections[section][name] = definition
    state.site = replace(state.configured, **sections)
    state.scheduler.configure(state.site)
