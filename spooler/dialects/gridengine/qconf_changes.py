"""The options of qconf that add, replace and delete whole definitions."""

import os
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from spooler.dialects.call import Call
from spooler.dialects.gridengine import definitions
from spooler.dialects.gridengine.complaint import shown
from spooler.dialects.gridengine.definition_values import NAME
from spooler.dialects.gridengine.flags import failure, listed
from spooler.dialects.text import printable
from spooler.model.events import Define
from spooler.model.refusal import Refusal
from spooler.model.site import SECTIONS, AccessList, Definition, ParallelEnvironment, Queue, Site


class Subject(NamedTuple):
    """A kind of definition, and what qconf's messages call it."""

    format: definitions.Format[Any]
    noun: str
    unknown: str  # The answer to a query for one that does not exist.

    def defined(self, site: Site) -> dict[str, Any]:
        section: dict[str, Any] = getattr(site, SECTIONS[self.format.model])
        return section

    def find(self, site: Site, name: str) -> Any:
        if name not in self.defined(site):
            raise failure(f'denied: {self.noun} "{name}" does not exist')
        return self.defined(site)[name]


ENVIRONMENT = Subject(
    definitions.ENVIRONMENT, "parallel environment", "{} is not a parallel environment"
)
QUEUE = Subject(definitions.QUEUE, "cluster queue", 'Cluster queue entry "{}" does not exist')
ACCESS_LIST = Subject(definitions.ACCESS_LIST, "userset", 'denied: access list "{}" does not exist')
PROJECT = Subject(definitions.PROJECT, "project", "{} is not known as a project")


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
    *(
        Reference(holder, label, attribute, ACCESS_LIST, place)
        for holder, label in ((QUEUE, "queue"), (ENVIRONMENT, "pe"), (PROJECT, "project"))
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
    draft = template(subject, call.state.site, NAME.read(name))
    return _add(subject, call, await _edit(subject, call, draft))


async def replace_in_editor(subject: Subject, call: Call, name: str) -> int:
    require_manager(call)
    if name not in subject.defined(call.state.site):
        raise failure(subject.unknown.format(name))
    edited = await _edit(subject, call, subject.find(call.state.site, name))
    if edited.name != name:
        raise failure(f'denied: the name changed from "{name}" to "{edited.name}"', "add a new one")
    return _replace(subject, call, edited)


async def delete(subject: Subject, call: Call, names: str) -> int:
    require_manager(call)
    for name in listed([names]):
        definition = subject.find(call.state.site, name)
        if use := next(_uses(subject, call, name), None):
            raise failure(f"denied: {use}")
        call.apply(Define(definition, remove=True))
        call.err(done(call, f'removed "{name}" from', subject))
    return 0


async def add_users(call: Call, users: str, lists: str) -> int:
    require_manager(call, "operator")
    status = 0
    for name in map(NAME.read, listed([lists])):
        for user in listed([printable(users)]):
            access = call.state.site.access_lists.get(name, AccessList(name))
            if user in access.entries:
                call.err(f'"{user}" is already in access list "{name}"\n')
                status = 1
            else:
                call.apply(Define(replace(access, entries=(*access.entries, user))))
                call.err(f'added "{user}" to access list "{name}"\n')
    return status


async def delete_users(call: Call, users: str, lists: str) -> int:
    require_manager(call, "operator")
    status = 0
    for name in listed([lists]):
        if name not in call.state.site.access_lists:
            raise failure(f'access list "{name}" doesn\'t exist')
        for user in listed([printable(users)]):
            access = call.state.site.access_lists[name]
            if user in access.entries:
                rest = tuple(entry for entry in access.entries if entry != user)
                call.apply(Define(replace(access, entries=rest)))
                call.err(f'deleted user "{user}" from access list "{name}"\n')
            else:
                call.err(f'user "{user}" is not in access list "{name}"\n')
                status = 1
    return status


def define(subject: Subject, call: Call, definition: Definition) -> None:
    """Puts a definition in force, if all that it newly names exists."""
    site = call.state.site
    old = subject.defined(site).get(definition.name)
    for reference in (each for each in _REFERENCES if each.holder is subject):
        known = {*reference.target.defined(site), *getattr(old, reference.attribute, ())}
        for name in getattr(definition, reference.attribute):
            if name not in known:
                raise failure(
                    f'{reference.target.noun.capitalize()} "{name}" does not exist',
                    f"add it first, with qconf {_ADDED_BY[reference.target.noun]} {name}",
                )
    call.apply(Define(definition))
    said = set(definitions.unhonoured(old)) if old else set()
    for advice in definitions.unhonoured(definition):
        if advice not in said:
            call.hint(printable(advice))


def done(call: Call, deed: str, subject: Subject) -> str:
    return shown(f"{call.user.name}@{call.host} {deed} {subject.noun} list\n")


async def read(call: Call, path: str) -> bytes:
    try:
        return await call.read_file(os.fsencode(path))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise failure(
            f'error: error opening file "{path}" for reading: {reason}\nerror reading in file'
        ) from None


def _add(subject: Subject, call: Call, definition: Definition) -> int:
    _require_new(subject, call, definition.name)
    define(subject, call, definition)
    call.err(done(call, f'added "{definition.name}" to', subject))
    return 0


def _replace(subject: Subject, call: Call, definition: Definition) -> int:
    if subject is PROJECT and definition.name not in call.state.site.projects:
        raise failure(subject.unknown.format(definition.name))
    subject.find(call.state.site, definition.name)
    define(subject, call, definition)
    call.err(done(call, f'modified "{definition.name}" in', subject))
    return 0


def _require_new(subject: Subject, call: Call, name: str) -> None:
    if name in subject.defined(call.state.site):
        raise failure(f'{subject.noun} "{name}" already exists')


async def _edit(subject: Subject, call: Call, definition: Definition) -> Any:
    folder = call.environment.get(b"TMPDIR") or b"/tmp"
    path = b"%s/qconf-%s" % (folder, secrets.token_hex(8).encode())
    before, source = subject.format.write(definition).encode(), printable(os.fsdecode(path))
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
        edited = subject.format.read(after, source)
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
            if name in getattr(holder, reference.attribute):
                where = f'{reference.label} "{holder.name}"'
                yield (
                    f"{still} {reference.place} of {where}"
                    if reference.place
                    else f"{still} {where}."
                )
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
