"""Keeps the site's definitions: those of the files, with qconf's laid over them."""

from msgspec.structs import replace

from spooler.core.effects import Effects, Greet, SaveDefinition
from spooler.core.nodes import is_spared
from spooler.core.outcome import node_changed
from spooler.core.state import State
from spooler.model import events
from spooler.model.description import traits
from spooler.model.resources import BUILT_IN_AMOUNTS, GLOBAL, whole_amount
from spooler.model.site import SECTIONS, Site

# Before a section's name, for the files' version of a definition when qconf's was stored.
AS_FILED = "filed "


def on_configure(state: State, event: events.Configure) -> Effects:
    if event.site.node_scripts != state.configured.node_scripts:
        state.next_node_check, state.next_health_check = state.now, 0
    state.configured = event.site
    overlay(state)
    master = state.nodes.get(state.site.master)
    if master and master.spared != is_spared(state, master):
        master.spared = not master.spared
        yield from node_changed(state, master)
    yield from (Greet(node.name) for node in state.nodes.values() if node.connected)


def on_define(state: State, event: events.Define) -> Effects:
    section, name = SECTIONS[type(event.definition)], event.definition.name
    versions = {
        (section, name): None if event.remove else event.definition,
        (AS_FILED + section, name): getattr(state.configured, section).get(name),
    }
    state.definitions |= versions
    overlay(state)
    yield from (SaveDefinition(*key, definition) for key, definition in versions.items())


def on_set_pilot_status(state: State, event: events.SetPilotStatus) -> Effects:
    state.scheduler.set_pilot_status(event.lines)
    yield from ()


def overlay(state: State) -> None:
    sections = {section: dict(getattr(state.configured, section)) for section in SECTIONS.values()}
    for (section, name), definition in state.definitions.items():
        if section not in sections:
            continue
        if definition is None:
            sections[section].pop(name, None)
        else:
            sections[section][name] = definition
    descriptions = (traits(node.description or ()) for node in state.nodes.values())
    described = {name: value for each in descriptions for name, value in each.items()}
    state.site = _with_totals(replace(state.configured, described=described, **sections))
    state.scheduler.configure(state.site)


def _with_totals(site: Site) -> Site:
    """What is counted over the whole site is among the values of the host `global`."""
    if GLOBAL not in site.hosts:
        return site
    totals = {
        name: whole_amount(text)
        for name, text in site.hosts[GLOBAL].values
        if name in BUILT_IN_AMOUNTS or (name in site.resources and site.resources[name].is_counted)
    }
    return replace(site, policy=replace(site.policy, consumables=totals))
