"""The options of qconf for the table of resources, and for resource quota sets."""

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.gridengine import complex_text, quota_text, references, resources
from spooler.dialects.gridengine import qconf_changes as changes
from spooler.dialects.gridengine.definition_values import NAME
from spooler.dialects.gridengine.flags import failure, listed
from spooler.model.resources import QuotaRule, QuotaSet, Resource
from spooler.model.site import Definition

COMPLEX, QUOTA = "complex entry", "resource quota set"


async def show_complexes(call: Call) -> int:
    call.out(complex_text.write(complex_text.rows(call.state.site).values()))
    return 0


async def replace_complexes(call: Call, path: str) -> int:
    changes.require_manager(call)
    return _set_complexes(call, complex_text.read(await changes.read(call, path), printable(path)))


async def edit_complexes(call: Call) -> int:
    changes.require_manager(call)
    text = complex_text.write(complex_text.rows(call.state.site).values())
    return _set_complexes(call, await changes.edit(call, text, complex_text.read))


def _set_complexes(call: Call, table: list[Resource]) -> int:
    """What is built in stays, whether or not the table has it."""
    if not table:
        raise failure("error: the table has no row", "start from the output of qconf -sc")
    site, before = call.state.site, complex_text.rows(call.state.site)
    after = {row.name: complex_text.as_built_in(row) for row in table}
    dropped = [
        row
        for name, row in site.resources.items()
        if name not in after and name not in resources.BUILT_IN
    ]
    holders: list[Definition] = [*site.queues.values(), *site.hosts.values(), *site.quotas.values()]
    for row in dropped:
        for holder in (each for each in holders if row.name in dict(references.values_in(each))):
            raise failure(f'denied: attribute "{row.name}" is still referenced in "{holder.name}"')
    changed = [row for name, row in after.items() if row != before.get(name)]
    for row in dropped:
        changes.apply(call, row, remove=True)
        call.err(changes.done(call, f'removed "{row.name}" from', COMPLEX))
    for row in changed:
        changes.apply(call, row)
        deed = 'modified "{}" in' if row.name in before else 'added "{}" to'
        call.err(changes.done(call, deed.format(row.name), COMPLEX))
    if not changed and not dropped:
        call.err("Complex attribute configuration has not been changed\n")
    return 0


async def show_quotas(call: Call, names: str = "") -> int:
    known = call.state.site.quotas
    if not (found := [known[name] for name in listed([names]) or known if name in known]):
        raise failure("No resource quota set found")
    call.out(quota_text.write(found))
    return 0


async def add_quotas(call: Call, path: str) -> int:
    changes.require_manager(call)
    return _add(call, quota_text.read(await changes.read(call, path), printable(path)))


async def add_quotas_in_editor(call: Call, names: str = "template") -> int:
    changes.require_manager(call)
    rules = (QuotaRule((("slots", "0"),)),)
    drafts = [QuotaSet(NAME.read(name), enabled=False, rules=rules) for name in listed([names])]
    return _add(call, await changes.edit(call, quota_text.write(drafts), quota_text.read))


async def replace_quotas(call: Call, path: str, names: str = "") -> int:
    changes.require_manager(call)
    return _replace(call, quota_text.read(await changes.read(call, path), printable(path)), names)


async def replace_quotas_in_editor(call: Call, names: str = "") -> int:
    changes.require_manager(call)
    text = quota_text.write(_find(call, name) for name in listed([names]) or call.state.site.quotas)
    return _replace(call, await changes.edit(call, text, quota_text.read), names)


async def delete_quotas(call: Call, names: str) -> int:
    changes.require_manager(call)
    for name in listed([names]):
        changes.apply(call, _find(call, name), remove=True)
        call.err(changes.done(call, f'removed "{name}" from', QUOTA))
    return 0


def change_quota(call: Call, field: str, value: str, target: str, act: str) -> None:
    """For -mattr and its kin. A rule is SET/NAME or SET/NUMBER."""
    name, _, label = target.partition("/")
    quota = _find(call, name)
    if field == "name":
        raise failure('The attribute name ("name") is invalid', "add a set with the new name")
    if field != "limit" or (act == "add" and not label):
        quota = quota_text.with_setting(quota, field, value)
    else:
        rules = list(quota.rules)
        at = next(
            (n for n, each in enumerate(rules) if label in (each.name or "/", str(n + 1))), -1
        )
        if at < 0:
            raise failure(
                f'denied: rule "{target}" does not exist', f"write {name}/1 for the first"
            )
        limits = {} if act == "replace" else dict(rules[at].limits)
        if act == "delete":
            gone = {item.partition("=")[0] for item in listed([value])}
            limits = {key: text for key, text in limits.items() if key not in gone}
        else:
            limits.update(quota_text.read_limits(value, rules[at].hosts.each))
        if not limits:
            raise failure(f'denied: rule "{target}" would limit nothing', "use qconf -mrqs")
        rules[at] = replace(rules[at], limits=tuple(limits.items()))
        quota = replace(quota, rules=tuple(rules))
    changes.check(call, quota, call.state.site.quotas[name])
    changes.apply(call, quota)
    call.out(changes.done(call, f'modified "{name}" in', QUOTA))


def _find(call: Call, name: str) -> QuotaSet:
    if name not in call.state.site.quotas:
        raise failure(f'denied: {QUOTA} "{name}" does not exist')
    return call.state.site.quotas[name]


def _add(call: Call, sets: list[QuotaSet]) -> int:
    if not sets:
        raise failure("No resource quota set found", 'a set starts with a line "{"')
    for quota in sets:
        if quota.name in call.state.site.quotas:
            raise failure(f'{QUOTA} "{quota.name}" already exists')
        changes.check(call, quota, None)
    for quota in sets:
        changes.apply(call, quota)
        call.out(changes.done(call, f'added "{quota.name}" to', QUOTA))
    return 0


def _replace(call: Call, sets: list[QuotaSet], names: str) -> int:
    """Without names, these take the place of all that there are."""
    if not sets:
        raise failure("No resource quota set found", "delete sets with qconf -drqs")
    known, given = call.state.site.quotas, {quota.name: quota for quota in sets}
    for name in (each for each in listed([names]) if each not in given):
        raise failure(f'denied: the file has no {QUOTA} "{name}"', "delete one with qconf -drqs")
    chosen = [given[name] for name in listed([names]) or given]
    for quota in chosen:
        changes.check(call, quota, known.get(quota.name))
    for name in [] if names else [each for each in known if each not in given]:
        changes.apply(call, known[name], remove=True)
        call.err(changes.done(call, f'removed "{name}" from', QUOTA))
    for quota in chosen:
        deed = 'modified "{}" in' if quota.name in known else 'added "{}" to'
        changes.apply(call, quota)
        call.err(changes.done(call, deed.format(quota.name), QUOTA))
    return 0
