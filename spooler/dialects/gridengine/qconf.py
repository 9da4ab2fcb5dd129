"""qconf: shows and changes queues, parallel environments, access lists and projects."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from spooler.dialects.call import Call
from spooler.dialects.gridengine import qconf_attributes as attributes
from spooler.dialects.gridengine import qconf_changes as changes
from spooler.dialects.gridengine import qconf_queries as queries
from spooler.dialects.gridengine.flags import Flag, failure, misuse, with_help
from spooler.dialects.gridengine.qconf_changes import ACCESS_LIST, ENVIRONMENT, PROJECT, QUEUE
from spooler.model.refusal import Refusal


class Option(NamedTuple):
    arguments: str
    meaning: str
    act: Callable[..., Awaitable[int]]  # Takes the call and the arguments.


def _changes(subject: changes.Subject, suffix: str, what: str) -> dict[str, Option]:
    return {
        f"-A{suffix}": Option("file", f"add {what}", partial(changes.add_from_file, subject)),
        f"-M{suffix}": Option(
            "file", f"replace {what}", partial(changes.replace_from_file, subject)
        ),
        f"-a{suffix}": Option(
            "[name]", "add one in $EDITOR", partial(changes.add_in_editor, subject)
        ),
        f"-m{suffix}": Option(
            "name", "change one in $EDITOR", partial(changes.replace_in_editor, subject)
        ),
        f"-d{suffix}": Option("name_list", "delete some", partial(changes.delete, subject)),
        f"-s{suffix}": Option("name_list", "show some", partial(queries.definition, subject)),
    }


def _attribute(act: str, meaning: str) -> dict[str, Option]:
    return {
        f"-{act[0]}attr": Option(
            "object field value name_list...", meaning, partial(attributes.change, act)
        ),
        f"-{act[0].upper()}attr": Option(
            "object file name_list...",
            "likewise, for each line of a file",
            partial(attributes.change_from_file, act),
        ),
    }


def _list_of(subject: changes.Subject, what: str) -> Option:
    return Option("", "list them", partial(queries.names, subject, what))


def _none(what: str, answer: str) -> Option:
    return Option("", f"{what}: there are none", partial(queries.nothing, answer))


OPTIONS = {
    **_changes(ENVIRONMENT, "p", "a parallel environment"),
    "-spl": _list_of(ENVIRONMENT, "parallel environment"),
    **_changes(QUEUE, "q", "a queue"),
    "-sq": Option("[queue_list...]", "show some, or a template", queries.queues),
    "-sql": _list_of(QUEUE, "cqueue list"),
    **_changes(PROJECT, "prj", "a project"),
    "-sprjl": _list_of(PROJECT, "project list"),
    **_changes(ACCESS_LIST, "u", "an access list"),
    "-au": Option("user_list name_list", "add users to some", changes.add_users),
    "-du": Option("user_list name_list", "take users off some", changes.delete_users),
    "-dul": Option("name_list", "delete some", partial(changes.delete, ACCESS_LIST)),
    "-sul": _list_of(ACCESS_LIST, "userset list"),
    **_attribute(attributes.ADD, "add to a list in a queue, pe, userset or project"),
    **_attribute(attributes.DELETE, "take out of such a list"),
    **_attribute(attributes.MODIFY, "change a value, or an item of a list"),
    **_attribute(attributes.REPLACE, "replace a value or a whole list"),
    "-purge": Option("queue field_list queue@host", "drop a host's own values", attributes.purge),
    "-sobjl": Option("object field value", "list those with that value", attributes.show_matching),
    "-sc": Option("", "show the resources that -l can name", queries.complexes),
    "-sconf": Option("[global]", "show the cluster's settings", queries.configuration),
    "-ssconf": Option("", "show the scheduler's settings", queries.scheduler_configuration),
    "-se": Option("host", "show an execution host", queries.execution_host),
    "-sel": Option("", "list the execution hosts", queries.execution_host_names),
    "-sh": Option("", "list the administrative hosts", queries.submit_hosts),
    "-ss": Option("", "list the submit hosts", queries.submit_hosts),
    "-sss": Option("", "name the scheduler's host", queries.master),
    "-shgrp": Option("@allhosts", "show the host group", queries.host_group),
    "-shgrp_resolved": Option("@allhosts", "list its hosts", queries.host_group_members),
    "-shgrpl": Option("", "list the host groups", queries.host_groups),
    "-sm": Option("", "list the managers", queries.managers),
    "-suserl": Option("", "list the users who have jobs", queries.users),
    "-scall": _none("calendars", "no calendar defined"),
    "-sckptl": _none("checkpoint interfaces", "no ckpt interface definition defined"),
    "-sconfl": _none("hosts' own settings", "no config defined"),
    "-so": _none("operators", "no operator defined"),
    "-srqs": _none("resource quotas", "No resource quota set found"),
    "-srqsl": _none("resource quotas", "no resource quota set list defined"),
    "-sstree": _none("share trees", "no sharetree element"),
}
FLAGS = {name: Flag(option.arguments, option.meaning) for name, option in OPTIONS.items()}

# Grid Engine's other options, and how the same is done here.
_ELSEWHERE = {
    r"-[AMadm]e|-[ad][hs]": "nodes join and leave with `bpspool node`",
    r"-[ad][mo]": "name the managers in bpspool.toml",
    r"-[AMadm](c|ce|conf|sconf|rqs|stree|stnode|user)": "set the policy in bpspool.toml",
    r"-[AMadm]hgrp": "a queue's hostlist takes patterns, such as gpu*",
    r"-k(e|ej|m|s|t|ec)": "`bpspool down` stops the cluster",
}


@with_help(FLAGS)
async def qconf(call: Call) -> int:
    if not call.arguments:
        raise misuse("qconf", FLAGS, "error: no option was given")
    status = 0
    for option, arguments in _parse(call.arguments):
        try:
            status |= await option.act(call, *arguments)
        except Refusal as refusal:
            raise failure(f"error: {refusal}") from None
    return status


def _parse(words: list[str]) -> list[tuple[Option, list[str]]]:
    """Unlike other commands' arguments, a value here may start with a dash."""
    found, rest = [], list(words)
    while rest:
        name = rest.pop(0)
        if name not in OPTIONS:
            cure = next((way for form, way in _ELSEWHERE.items() if re.fullmatch(form, name)), "")
            raise failure(f'error: invalid option argument "{name}"\nUsage: qconf -help', cure)
        shape = OPTIONS[name].arguments
        least = 0 if shape.startswith("[") else len(shape.split())
        most = len(words) if "..." in shape else len(shape.split())
        if len(rest) < least:
            raise failure(
                f'error: no option argument provided to "{name}"', f"write qconf {name} {shape}"
            )
        arguments, rest = rest[:least], rest[least:]
        while rest and len(arguments) < most and not rest[0].startswith("-"):
            arguments.append(rest.pop(0))
        found.append((OPTIONS[name], arguments))
    return found
