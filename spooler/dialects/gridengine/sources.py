"""Gives each setting one source: qconf or the admin's file, whichever changed it last.

qconf's version of a definition is stored with the files' version of that moment, so a later change
to the files shows as the difference between two versions of theirs.
"""

from collections.abc import Iterator
from contextlib import suppress

from spooler.dialects.gridengine.definition_text import DefinitionLine
from spooler.dialects.gridengine.definition_values import items
from spooler.dialects.gridengine.definitions import FORMATS
from spooler.model.refusal import Refusal
from spooler.model.site import SECTIONS, Definition, Site


def overrides(files: Site, section: str, name: str, own: Definition | None) -> Iterator[str]:
    """A line for each setting of the admin's files that qconf's version replaces."""
    path, filed = files.sources.get((section, name)), getattr(files, section).get(name)
    until = "until that is changed there"
    if not path or own == filed:
        return
    if own is None or type(own) not in FORMATS:
        deed = "changed" if own else "deleted"
        yield f"qconf has {deed} {name}, which overrides its definition in {path} {until}"
        return
    ours, theirs = _texts(own), _texts(filed)
    for field in differences(own, filed):
        yield (
            f'qconf has set "{field} {ours.get(field, "NONE")}" for {name}, which overrides '
            f'"{theirs.get(field, "NONE")}" in {path} {until}'
        )


def differences(one: Definition, other: Definition) -> list[str]:
    """The fields that differ in more than their spelling."""
    fields, texts = FORMATS[type(one)].fields, (_texts(one), _texts(other))
    return [
        name
        for name, field in fields.items()
        if texts[0].get(name) != texts[1].get(name)
        and (
            not field.attribute
            or getattr(one, field.attribute) != getattr(other, field.attribute)
            or any("[" in each.get(name, "") for each in texts)
        )
    ]


def merged(
    before: Definition | None, now: Definition | None, own: Definition | None
) -> Definition | None:
    """qconf's version, with what has changed in the files between `before` and `now`."""
    if own is None or own == before:
        return own if before == now else now
    if now is None or before == now:
        return _reread(own, {})
    if before is None or type(own) not in FORMATS:
        return now
    old, new, ours, changes = _texts(before), _texts(now), _texts(own), {}
    for name in differences(before, now):
        texts = [each.get(name, "NONE") for each in (old, new, ours)]
        by_item = FORMATS[type(own)].fields[name].kind.is_list and "[" not in "".join(texts)
        changes[name] = _merged_list(*texts) if by_item else new.get(name)
    return _reread(own, changes)


def _merged_list(*texts: str) -> str:
    old, new, ours = ({item.partition("=")[0]: item for item in items(text)} for text in texts)
    kept = {key: item for key, item in ours.items() if key in new or key not in old}
    kept |= {key: item for key, item in new.items() if old.get(key) != item}
    return ",".join(kept.values()) or "NONE"


def _reread(own: Definition, changes: dict[str, str | None]) -> Definition:
    """This also puts in force the fields that an earlier release only kept."""
    if layout := FORMATS.get(type(own)):
        texts = {**layout.texts(own), **changes}.items()
        lines = {name: DefinitionLine(name, text, own.name) for name, text in texts if text}
        with suppress(Refusal):
            own = layout.build(lines, SECTIONS[type(own)])
    return own


def _texts(definition: Definition) -> dict[str, str]:
    return FORMATS[type(definition)].texts(definition)
