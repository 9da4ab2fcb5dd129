"""bpctl: lets a manager take nodes out of service, and say who may use them."""

import grp
import pwd
import re
from collections.abc import Iterator, Mapping

from spooler.dialects.bproc import options
from spooler.dialects.bproc.node_list import MARKED_AS_ERROR, BprocStatus, NodeLists
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.model.events import Drain, Event, SetAccess, SwitchQueue
from spooler.model.node import Node
from spooler.model.refusal import Refusal

_SYNOPSIS = "{-S NODES | -M} [-s STATE] [-m MODE] [-u USER] [-g GROUP]"
_NO_POWER = "bpspool does not boot nodes, so use `bpctl -s unavailable` and then your own tools"
_NO_CACHE = "nodes keep no cache of libraries"
_OPTIONS = (
    Option("slave", "NODES", "the nodes to change", letter="S"),
    Option("master", "", "change the master", letter="M"),
    Option("state", "STATE", "up, unavailable or error; running jobs go on", letter="s"),
    Option("mode", "MODE", "who may start jobs there, in octal; only x bits count", letter="m"),
    Option("user", "USER", "the nodes' owner", letter="u"),
    Option("group", "GROUP", "the nodes' group", letter="g"),
    Option("fast", "", "do not wait for the nodes (it never does)", letter="f"),
    Option("reboot", "", _NO_POWER, letter="R", refused=True),
    Option("halt", "", _NO_POWER, letter="H", refused=True),
    Option("pwroff", "", _NO_POWER, letter="P", refused=True),
    Option(
        "chroot", "DIR", "start the node's agent inside that directory", letter="r", refused=True
    ),
    Option("reconnect", "MASTER", "an agent reconnects by itself", refused=True),
    Option("cache-purge", "", _NO_CACHE, refused=True),
    Option("cache-purge-fail", "", _NO_CACHE, refused=True),
)
_DRAIN_REASONS: dict[str, str] = {
    BprocStatus.UP: "",
    BprocStatus.UNAVAILABLE: "bpctl made it unavailable",
    BprocStatus.ERROR: MARKED_AS_ERROR,
}
_ACCESS = {"mode", "user", "group"}


async def bpctl(call: Call) -> int:
    line = options.read(call, _SYNOPSIS, _OPTIONS)
    if line is None:
        return 0
    given = line.options
    lists = [given["slave"]] if "slave" in given else []
    lists += ["master"] if "master" in given else []
    if line.operands or not lists or not given.keys() & {"state", *_ACCESS}:
        raise Refusal(f"name the nodes and a change: bpctl {_SYNOPSIS}")
    nodes = NodeLists.of_cluster(call.state).parse(",".join(lists))
    given = _checked(given)
    for event in [event for node in nodes for event in _changes(node, given)]:
        call.apply(event)
    return 0


def _checked(given: Mapping[str, str]) -> dict[str, str]:
    """The options, with the state in lower case, and names for a user's and a group's number."""
    checked = dict(given)
    if "state" in given:
        checked["state"] = state = given["state"].lower()
        if state in ("reboot", "halt", "pwroff"):
            raise Refusal(f"the state {state} is not supported; {_NO_POWER}")
        if state not in _DRAIN_REASONS:
            raise Refusal(f'"{state}" is no state that can be set; use up, unavailable or error')
    if not re.fullmatch(r"0?[0-7]{1,3}", given.get("mode", "0")):
        raise Refusal(f'"{given["mode"]}" is not a mode; write one in octal, such as 110')
    lookups = {"user": (pwd.getpwnam, pwd.getpwuid), "group": (grp.getgrnam, grp.getgrgid)}
    for kind, (by_name, by_number) in lookups.items():
        if (name := given.get(kind)) is not None:
            try:
                checked[kind] = str((by_number(int(name)) if name.isdigit() else by_name(name))[0])
            except (KeyError, ValueError, OverflowError):
                raise Refusal(f'the master has no {kind} "{name}"; check the name') from None
    return checked


def _changes(node: Node, given: Mapping[str, str]) -> Iterator[Event]:
    if "state" in given:
        yield Drain(node.name, _DRAIN_REASONS[given["state"]])
    if given.get("state") == BprocStatus.UP:
        yield from (SwitchQueue(queue, node.name, clear_error=True) for queue in node.errors)
    if given.keys() & _ACCESS:
        mode = int(given["mode"], 8) & 0o111 if "mode" in given else node.mode
        yield SetAccess(
            node.name, mode, given.get("user", node.user), given.get("group", node.group)
        )
