"""The options of qconf that add, replace and delete whole definitions."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.core.read_only import ReadOnlyState
from spooler.dialects.call import Call
from spooler.dialects.gridengine import definitions, references, sources
from spooler.dialects.gridengine.definition_values import GROUP_NAME, NAME
from spooler.dialects.gridengine.errors import shown
from spooler.dialects.gridengine.flags import failure, listed
from spooler.model.events import Define
from spooler.model.refusal import Refusal
from spooler.model.resources import GLOBAL, ExecutionHost
from spooler.model.site import (
    ALL_HOSTS,
    SECTIONS,
    Definition,
    HostGroup,
    ParallelEnvironment,
    Queue,
    Site,
)

T = TypeVar("T")


class Subject(NamedTuple):
    """A kind of definition, and what qconf's messages call it."""

    format: definitions.Format[Any]
    noun: str
    unknown: str  # The answer to a query for one that does not exist.

    def defined(self, site: Site) -> dict[str, Any]:
        section: dict[str, Any] = getattr(site, SECTIONS[self.format.model])
        return section

    def get(self, state: ReadOnlyState, name: str) -> Any:
        """Every node is an execution host, and @allhosts a group, before anybody has said so."""
        if self is HOST and (host := state.site.host(name)).name:
            return host
        if self is HOST and (name == GLOBAL or name in state.nodes):
            return ExecutionHost(name)
        implied = self is HOST_GROUP and name == ALL_HOSTS
        return self.defined(state.site).get(name, HostGroup(name, ("*",)) if implied else None)

    def find(self, state: ReadOnlyState, name: str) -> Any:
        if not (found := self.get(state, name)):
            raise failure(f'denied: {self.noun} "{name}" does not exist')
        return found


ENVIRONMENT = Subject(
    definitions.ENVIRONMENT, "parallel environment", "{} is not a parallel environment"
)
QUEUE = Subject(definitions.QUEUE, "cluster queue", 'Cluster queue entry "{}" does not exist')
ACCESS_LIST = Subject(definitions.ACCESS_LIST, "userset", 'denied: access list "{}" does not exist')
PROJECT = Subject(definitions.PROJECT, "project", "{} is not known as a project")
HOST_GROUP = Subject(definitions.HOST_GROUP, "host group", 'Host group "{}" does not exist')
HOST = Subject(definitions.HOST, "exechost", 'can\'t resolve hostname "{}"')


class Reference(NamedTuple):
    """A field of one kind of definition that names definitions of another."""

    holder: Subject
    label: str  # The holder's kind, in messages.
    attribute: str
    target: Subject
    place: str = ""  # The field, in messages.


_REFERENCES = (
    Reference(QUEUE, "queue", "environments", ENVIRONMENT),
    Reference(QUEUE, "queue", "projects", PROJECT, "projects"),
    Reference(QUEUE, "queue", "denied_projects", PROJECT, "xprojects"),
    Reference(HOST, "host", "projects", PROJECT, "projects"),
    Reference(HOST, "host", "denied_projects", PROJECT, "xprojects"),
    *(
        Reference(holder, label, attribute, ACCESS_LIST, place)
        for holder, label in (
            *((QUEUE, "queue"), (ENVIRONMENT, "pe")),
            *((PROJECT, "project"), (HOST, "host")),
        )
        for attribute, place in (("allowed", "user list"), ("denied", "xuser list"))
    ),
)
_ADDED_BY = {"parallel environment": "-ap", "userset": "-au USER", "project": "-aprj"}


def require_manager(call: Call, role: str = "manager") -> None:
    if not call.is_manager:
        raise failure(f'denied: "{call.user.name}" must be {role} for this operation')


def template(subject: Subject, site: Site, name: str = "template") -> Definition:
    special: dict[type[Definition], Definition] = {
        Queue: Queue(name, hosts=(), slots=1, environments=tuple(site.environments)),
        ParallelEnvironment: ParallelEnvironment(name, slots=0),
    }
    return special.get(subject.format.model) or subject.format.model(name)


async def add_from_file(subject: Subject, call: Call, path: str) -> int:
    require_manager(call)
    return _add(subject, call, subject.format.read(await read(call, path), printable(path)))


async def replace_from_file(subject: Subject, call: Call, path: str) -> int:
    require_manager(call)
    return _replace(subject, call, subject.format.read(await read(call, path), printable(path)))


async def add_in_editor(subject: Subject, call: Call, name: str = "template") -> int:
    require_manager(call)
    _require_new(subject, call, name)
    name = (
        GROUP_NAME.read(f"@{name.removeprefix('@')}") if subject is HOST_GROUP else NAME.read(name)
    )
    draft = template(subject, call.state.site, name)
    return _add(subject, call, await _edit(subject, call, draft))


async def replace_in_editor(subject: Subject, call: Call, name: str) -> int:
    require_manager(call)
    if not (before := subject.get(call.state, name)):
        raise failure(subject.unknown.format(name))
    edited = await _edit(subject, call, before)
    if edited.name != before.name:
        raise failure(f'denied: the name changed from "{name}" to "{edited.name}"', "add a new one")
    return _replace(subject, call, edited)


async def delete(subject: Subject, call: Call, names: str) -> int:
    require_manager(call)
    for name in listed([names]):
        definition = subject.find(call.state, name)
        if use := next(_uses(subject, call, name), None):
            raise failure(f"denied: {use}")
        apply(call, definition, remove=True)
        call.err(done(call, f'removed "{name}" from', subject.noun))
        if subject is HOST and name in call.state.nodes:
            call.hint(f"only its settings are gone; `bpspool node remove {name}` removes the node")
    return 0


def define(subject: Subject, call: Call, definition: Definition) -> None:
    """Puts a definition in force, if all that it newly names exists."""
    site = call.state.site
    old = subject.defined(site).get(definition.name)
    for reference in (each for each in _REFERENCES if each.holder is subject):
        known = {*reference.target.defined(site), *_named(old, reference.attribute)}
        for name in _named(definition, reference.attribute):
            if name not in known:
                raise failure(
                    f'{reference.target.noun.capitalize()} "{name}" does not exist',
                    f"add it first, with qconf {_ADDED_BY[reference.target.noun]} {name}",
                )
    check(call, definition, old)
    apply(call, definition)
    said = set(definitions.unhonoured(old)) if old else set()
    for advice in definitions.unhonoured(definition):
        if advice not in said:
            call.hint(printable(advice))


def check(call: Call, definition: Definition, old: Definition | None) -> None:
    """Refuses the host groups and resources that it newly gets wrong."""
    site = call.state.site
    before = set(references.faults(old, site)) if old else set()
    for fault, cure in references.faults(definition, site):
        if (fault, cure) not in before:
            raise failure(f"denied: {fault}", cure)


def apply(call: Call, definition: Definition, remove: bool = False) -> None:
    """Every change passes here, which says what it newly overrides in the admin's files."""
    section, name, files = SECTIONS[type(definition)], definition.name, call.state.configured
    old = getattr(call.state.site, section).get(name)
    said = set(sources.overrides(files, section, name, old))
    call.apply(Define(definition, remove))
    for line in sources.overrides(files, section, name, None if remove else definition):
        if line not in said:
            call.hint(printable(line))


def _named(definition: Definition | None, attribute: str) -> list[str]:
    """What a field names, on any host."""
    on_hosts = definition.overrides if isinstance(definition, Queue) else ()
    holders = (definition, *(each.value for each in on_hosts if each.attribute == attribute))
    return [name for holder in holders for name in getattr(holder, attribute, ())]


def done(call: Call, deed: str, noun: str) -> str:
    return shown(f"{call.user.name}@{call.host} {deed} {noun} list\n")


async def read(call: Call, path: str) -> bytes:
    try:
        return await call.read_file(os.fsencode(path))
    except OSError as error:
        reason = error.strerror
        raise failure(
            f'error: error opening file "{path}" for reading: {reason}\nerror reading in file'
        ) from None


def _add(subject: Subject, call: Call, definition: Definition) -> int:
    _require_new(subject, call, definition.name)
    define(subject, call, definition)
    call.err(done(call, f'added "{definition.name}" to', subject.noun))
    return 0


def _replace(subject: Subject, call: Call, definition: Definition) -> int:
    if subject is PROJECT and definition.name not in call.state.site.projects:
        raise failure(subject.unknown.format(definition.name))
    define(subject, call, replace(definition, name=subject.find(call.state, definition.name).name))
    call.err(done(call, f'modified "{definition.name}" in', subject.noun))
    return 0


def _require_new(subject: Subject, call: Call, name: str) -> None:
    if name in subject.defined(call.state.site) or (
        subject is HOST and call.state.site.host(name).name
    ):
        raise failure(f'{subject.noun} "{name}" already exists')


async def _edit(subject: Subject, call: Call, definition: Definition) -> Any:
    return await edit(call, subject.format.write(definition), subject.format.read)


async def edit(call: Call, text: str, reader: Callable[[bytes, str], T]) -> T:
    folder = call.environment.get(b"TMPDIR") or b"/tmp"
    path = b"%s/qconf-%s" % (folder, secrets.token_hex(8).encode())
    before, source = text.encode(), printable(os.fsdecode(path))
    try:
        await call.write_file(path, before, exclusive=True)
    except OSError as error:
        raise failure(f"error: cannot write {source}: {error.strerror}", "set TMPDIR") from None
    status = await call.run([b"/bin/sh", b"-c", b'${EDITOR:-vi} "$1"', b"qconf", path])
    after = await read(call, os.fsdecode(path))
    if status or after == before:
        await call.remove_file(path)
        raise failure(
            f"error: editor exited with error {status}\nedit failed" if status else "file unchanged"
        )
    try:
        edited = reader(after, source)
    except Refusal as refusal:
        raise failure(f"error: {refusal}", f"your text is kept in {source}") from None
    await call.remove_file(path)
    return edited


def _uses(subject: Subject, call: Call, name: str) -> Iterator[str]:
    """What keeps a definition from being deleted."""
    noun = subject.noun.capitalize() if subject is ENVIRONMENT else subject.noun
    still = f'{noun} "{name}" is still referenced in'
    for reference in (each for each in _REFERENCES if each.target is subject):
        for holder in reference.holder.defined(call.state.site).values():
            if name in _named(holder, reference.attribute):
                where = f'{reference.label} "{holder.name}"'
                yield (
                    f"{still} {reference.place} of {where}"
                    if reference.place
                    else f"{still} {where}."
                )
    site = call.state.site
    holders: dict[str, Mapping[str, Definition]]
    holders = {"cluster queues": site.queues, "hostgroups": site.host_groups, "quotas": site.quotas}
    for kind, section in holders.items() if subject is HOST_GROUP else ():
        if users := [key for key, one in section.items() if name in references.groups_in(one)]:
            yield f'these {kind} still reference "{name}": {", ".join(users)}'
    for quota in site.quotas.values() if subject is ACCESS_LIST else ():
        if any({f"@{name}", f"!@{name}"} & {*rule.users.patterns} for rule in quota.rules):
            yield f'{still} resource quota set "{quota.name}"'
    for job, attempts in call.state.running.items():
        for attempt in attempts.values():
            held = {QUEUE.noun: attempt.grant.queue, ENVIRONMENT.noun: attempt.grant.environment}
            if held.get(subject.noun) == name:
                yield f"{still} job {job}."
    for each in call.state.jobs.values():
        needs = each.spec.needs
        if (subject is ENVIRONMENT and needs.environment == name) or (
            subject is PROJECT and needs.project == name
        ):
            yield f"{still} job {each.id}."
