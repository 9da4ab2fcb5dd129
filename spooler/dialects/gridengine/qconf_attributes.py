"""The options of qconf that change single fields: -aattr, -dattr, -mattr, -rattr and -purge."""

from fnmatch import fnmatchcase

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.gridengine import qconf_changes as changes
from spooler.dialects.gridengine.definition_text import DefinitionLine, read_lines
from spooler.dialects.gridengine.definition_values import items, join_overrides, split_overrides
from spooler.dialects.gridengine.flags import failure, listed
from spooler.dialects.gridengine.instances import execution_hosts
from spooler.dialects.gridengine.qconf_changes import Subject
from spooler.dialects.gridengine.qconf_resources import change_quota

ADD, DELETE, MODIFY, REPLACE = "add", "delete", "modify", "replace"
SUBJECTS = {
    "queue": changes.QUEUE,
    "pe": changes.ENVIRONMENT,
    "userset": changes.ACCESS_LIST,
    "project": changes.PROJECT,
    "hostgroup": changes.HOST_GROUP,
    "exechost": changes.HOST,
}


async def change(act: str, call: Call, kind: str, name: str, value: str, *targets: str) -> int:
    changes.require_manager(call)
    line = DefinitionLine(printable(name), " ".join(map(printable, value.split())), call.command)
    if kind in ("resource_quota", "rqs"):
        for target in listed(targets):
            change_quota(call, line.name, line.value, target, act)
        return 0
    return _change_all(act, call, _subject(kind), [line], listed(targets))


async def change_from_file(act: str, call: Call, kind: str, path: str, *targets: str) -> int:
    changes.require_manager(call)
    lines = read_lines(await changes.read(call, path), printable(path))
    return _change_all(act, call, _subject(kind), list(lines.values()), listed(targets))


async def purge(call: Call, kind: str, names: str, instance: str) -> int:
    """Takes away a host's own values of a queue's fields."""
    changes.require_manager(call)
    name, _, host = instance.partition("@")
    if kind != "queue" or not host:
        raise failure("error: -purge takes a queue instance", "write -purge queue slots all.q@HOST")
    texts = changes.QUEUE.format.texts(changes.QUEUE.find(call.state, name))
    lines = []
    for field, text in texts.items():
        default, overrides = split_overrides(text)
        if any(fnmatchcase(field, each) for each in listed([names])) and host in overrides:
            del overrides[host]
            lines.append(DefinitionLine(field, join_overrides(default, overrides), call.command))
    if not lines:
        call.err(printable(f'Attribute name ("{names}") and/or value ("{host}") not found') + "\n")
        return 0
    return _change_all(REPLACE, call, changes.QUEUE, lines, [name])


async def show_matching(call: Call, kind: str, field: str, pattern: str) -> int:
    subject = _subject(kind)
    names = [
        name
        for name, definition in sorted(subject.defined(call.state.site).items())
        for text in [subject.format.texts(definition).get(field, "")]
        if any(fnmatchcase(value, pattern) for value in (text, *items(text)))
    ]
    call.out("".join(f"{name}\n" for name in names))
    return 0 if names else 1


def _subject(kind: str) -> Subject:
    if kind not in SUBJECTS:
        raise failure(
            f'Modification of object "{kind}" not supported', f"use one of {', '.join(SUBJECTS)}"
        )
    return SUBJECTS[kind]


def _change_all(
    act: str, call: Call, subject: Subject, lines: list[DefinitionLine], targets: list[str]
) -> int:
    for target in targets:
        name, _, host = target.partition("@") if subject is changes.QUEUE else (target, "", "")
        definition = subject.find(call.state, name)
        if subject is changes.HOST_GROUP and definition.hosts == ("*",) and act == DELETE:
            nodes = execution_hosts(call.state)
            definition = replace(definition, hosts=tuple(node.name for node in nodes))
        texts = subject.format.texts(definition)
        merged = {field: DefinitionLine(field, text, call.command) for field, text in texts.items()}
        for line in lines:
            field = subject.format.fields.get(line.name)
            if field is None or field.attribute == "name" or field.measured:
                raise failure(
                    f'The attribute name ("{line.name}") and/or value ("{line.value}") is invalid'
                )
            old = texts.get(line.name, "NONE")
            merged[line.name] = line._replace(
                value=_changed(act, call, subject, line, old, name, printable(host))
            )
        changes.define(subject, call, subject.format.build(merged, call.command))
        call.out(changes.done(call, f'modified "{name}" in', subject.noun))
    return 0


def _changed(
    act: str, call: Call, subject: Subject, line: DefinitionLine, old: str, name: str, host: str
) -> str:
    """The field's new text. A queue's field has a default, and a value for each of some hosts."""
    is_list = subject.format.fields[line.name].kind.is_list
    if subject is not changes.QUEUE:
        return _changed_list(act, call, line, old, name) if is_list else _changed_value(act, line)
    if act == REPLACE and not host:
        return line.value
    default, overrides = split_overrides(old)
    values = {"": default, **overrides}
    given, given_overrides = split_overrides("," * line.value.startswith("[") + line.value)
    if given or not given_overrides:
        given_overrides[host] = given
    for where, value in given_overrides.items():
        part = line._replace(value=value)
        if is_list:
            values[where] = _changed_list(act, call, part, values.get(where, ""), name)
        elif act == DELETE and where:
            values.pop(where, None)
        else:
            values[where] = _changed_value(act, part)
    return join_overrides(values.pop(""), values)


def _changed_value(act: str, line: DefinitionLine) -> str:
    if act == DELETE:
        raise failure(f'"{line.name}" is not a list', "give it another value with qconf -mattr")
    return line.value


def _changed_list(act: str, call: Call, line: DefinitionLine, old: str, name: str) -> str:
    if act == REPLACE:
        return line.value
    members = {item.partition("=")[0]: item for item in items(old)}
    if act == MODIFY and not members:
        call.out(f'"{line.name}" of "{name}" is empty - Adding new element(s).\n')
    for item in items(line.value):
        key = item.partition("=")[0]
        if act == DELETE:
            if members.pop(key, None) is None:
                call.out(f'"{key}" does not exist in "{line.name}" of "{name}"\n')
        elif act == ADD and key in members:
            call.out(
                f'No modification because "{key}" already exists in "{line.name}" of "{name}"\n'
            )
        else:
            members[key] = item
    return ("," if "=" in "".join(members.values()) else " ").join(members.values()) or "NONE"
