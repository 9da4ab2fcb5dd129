"""qconf: shows and changes queues, hosts, resources, quotas and the site's other definitions."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from spooler.dialects.call import Call
from spooler.dialects.gridengine import qconf_attributes as attributes
from spooler.dialects.gridengine import qconf_changes as changes
from spooler.dialects.gridengine import qconf_queries as queries
from spooler.dialects.gridengine import qconf_resources as counted
from spooler.dialects.gridengine import qconf_users
from spooler.dialects.gridengine.flags import failure, misuse, with_help
from spooler.dialects.gridengine.qconf_changes import (
    ACCESS_LIST,
    ENVIRONMENT,
    HOST,
    HOST_GROUP,
    PROJECT,
    QUEUE,
)
from spooler.dialects.options import Option
from spooler.model.refusal import Refusal


class Action(NamedTuple):
    values: str
    meaning: str
    act: Callable[..., Awaitable[int]]  # Takes the call and the arguments.


def _changes(subject: changes.Subject, suffix: str, what: str) -> dict[str, Action]:
    return {
        f"-A{suffix}": Action("file", f"add {what}", partial(changes.add_from_file, subject)),
        f"-M{suffix}": Action(
            "file", f"replace {what}", partial(changes.replace_from_file, subject)
        ),
        f"-a{suffix}": Action(
            "[name]", "add one in $EDITOR", partial(changes.add_in_editor, subject)
        ),
        f"-m{suffix}": Action(
            "name", "change one in $EDITOR", partial(changes.replace_in_editor, subject)
        ),
        f"-d{suffix}": Action("name_list", "delete some", partial(changes.delete, subject)),
        f"-s{suffix}": Action("name_list", "show some", partial(queries.definition, subject)),
    }


def _attribute(act: str, meaning: str) -> dict[str, Action]:
    return {
        f"-{act[0]}attr": Action(
            "object field value name_list...", meaning, partial(attributes.change, act)
        ),
        f"-{act[0].upper()}attr": Action(
            "object file name_list...",
            "likewise, for each line of a file",
            partial(attributes.change_from_file, act),
        ),
    }


def _list_of(subject: changes.Subject, what: str) -> Action:
    return Action("", "list them", partial(queries.names, subject, what))


def _none(what: str, answer: str) -> Action:
    return Action("", f"{what}: there are none", partial(queries.nothing, answer))


ACTIONS = {
    **_changes(ENVIRONMENT, "p", "a parallel environment"),
    "-spl": _list_of(ENVIRONMENT, "parallel environment"),
    **_changes(QUEUE, "q", "a queue"),
    "-sq": Action("[queue_list...]", "show some, or a template", queries.queues),
    "-sql": _list_of(QUEUE, "cqueue list"),
    **_changes(PROJECT, "prj", "a project"),
    "-sprjl": _list_of(PROJECT, "project list"),
    **_changes(ACCESS_LIST, "u", "an access list"),
    "-au": Action("user_list name_list", "add users to some", qconf_users.add_users),
    "-du": Action("user_list name_list", "take users off some", qconf_users.delete_users),
    "-dul": Action("name_list", "delete some", partial(changes.delete, ACCESS_LIST)),
    "-sul": _list_of(ACCESS_LIST, "userset list"),
    **_changes(HOST_GROUP, "hgrp", "a host group"),
    **_changes(HOST, "e", "an execution host's settings"),
    "-Arqs": Action("file", "add resource quota sets", counted.add_quotas),
    "-Mrqs": Action("file [name_list]", "replace all, or some", counted.replace_quotas),
    "-arqs": Action("[name_list]", "add some in $EDITOR", counted.add_quotas_in_editor),
    "-mrqs": Action("[name_list]", "change them in $EDITOR", counted.replace_quotas_in_editor),
    "-drqs": Action("name_list", "delete some", counted.delete_quotas),
    "-srqs": Action("[name_list]", "show them", counted.show_quotas),
    "-srqsl": Action("", "list them", queries.quota_names),
    **_attribute(attributes.ADD, "add to a list in a queue, pe, exechost, hostgroup, ..."),
    **_attribute(attributes.DELETE, "take out of such a list"),
    **_attribute(attributes.MODIFY, "change a value, or an item of a list"),
    **_attribute(attributes.REPLACE, "replace a value or a whole list"),
    "-purge": Action("queue field_list queue@host", "drop a host's own values", attributes.purge),
    "-sobjl": Action("object field value", "list those with that value", attributes.show_matching),
    "-sc": Action("", "show the resources that -l can name", counted.show_complexes),
    "-Mc": Action("file", "replace them", counted.replace_complexes),
    "-mc": Action("", "change them in $EDITOR", counted.edit_complexes),
    "-sconf": Action("[global]", "show the cluster's settings", queries.configuration),
    "-ssconf": Action("", "show the scheduler's settings", queries.scheduler_configuration),
    "-se": Action("host", "show an execution host", queries.execution_host),
    "-sel": Action("", "list the execution hosts", queries.execution_host_names),
    "-sh": Action("", "list the administrative hosts", queries.submit_hosts),
    "-ss": Action("", "list the submit hosts", queries.submit_hosts),
    "-sss": Action("", "name the scheduler's host", queries.master),
    "-shgrp": Action("group", "show a host group", queries.host_group),
    "-shgrp_resolved": Action("group", "list its hosts", queries.host_group_members),
    "-shgrp_tree": Action("group", "show it as a tree", queries.host_group_tree),
    "-shgrpl": Action("", "list the host groups", queries.host_groups),
    "-sm": Action("", "list the managers", queries.managers),
    "-suserl": Action("", "list the users who have jobs", queries.users),
    "-scall": _none("calendars", "no calendar defined"),
    "-sckptl": _none("checkpoint interfaces", "no ckpt interface definition defined"),
    "-sconfl": _none("hosts' own settings", "no config defined"),
    "-so": _none("operators", "no operator defined"),
    "-sstree": _none("share trees", "no sharetree element"),
}
FLAGS = {name: Option(name, action.values, action.meaning) for name, action in ACTIONS.items()}

# Grid Engine's other options, and how the same is done here.
_ELSEWHERE = {
    r"-[ad][hs]": "nodes join and leave with `bpspool node`",
    r"-[AMadm]ce": "change the whole table, with qconf -Mc or -mc",
    r"-[ad][mo]": "name the managers in bpspool.toml",
    r"-[AMadm](conf|sconf|stree|stnode|user)": "set the policy in bpspool.toml",
    r"-k(e|ej|m|s|t|ec)": "`bpspool down` stops the cluster",
}


@with_help(FLAGS)
async def qconf(call: Call) -> int:
    if not call.arguments:
        raise misuse("qconf", FLAGS, "error: no option was given")
    status = 0
    for action, arguments in _parse(call.arguments):
        try:
            status |= await action.act(call, *arguments)
        except Refusal as refusal:
            raise failure(f"error: {refusal}") from None
    return status


def _parse(words: list[str]) -> list[tuple[Action, list[str]]]:
    """Unlike other commands' arguments, a value here may start with a dash."""
    found, rest = [], list(words)
    while rest:
        name = rest.pop(0)
        if name not in ACTIONS:
            cure = next((way for form, way in _ELSEWHERE.items() if re.fullmatch(form, name)), "")
            raise failure(f'error: invalid option argument "{name}"\nUsage: qconf -help', cure)
        option = FLAGS[name]
        if len(rest) < option.least:
            cure = f"write qconf {name} {option.values}"
            raise failure(f'error: no option argument provided to "{name}"', cure)
        arguments, rest = rest[: option.least], rest[option.least :]
        while rest and len(arguments) < option.most and not rest[0].startswith("-"):
            arguments.append(rest.pop(0))
        found.append((ACTIONS[name], arguments))
    return found
