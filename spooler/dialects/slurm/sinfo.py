"""sinfo: lists partitions and nodes. Nodes that agree in the columns shown share a row."""

import time
from collections.abc import Callable
from typing import NamedTuple

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.dialects.slurm import formats, hostlist, partitions
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.formats import Field, Format
from spooler.dialects.slurm.nodes import SHORT_STATES, Member, members
from spooler.dialects.slurm.selection import hosts_in
from spooler.dialects.slurm.values import brief_duration
from spooler.dialects.slurm.words import CLUSTER, COMMON, VERSION, items, query_options, refused
from spooler.model.site import Queue

_OPTIONS = (
    Option("partition", "NAME_LIST", "show these partitions", letter="p"),
    Option("nodes", "HOSTS", "show these nodes", letter="n"),
    Option("states", "STATE_LIST", "show nodes in these states", letter="t"),
    Option("dead", "", "show nodes that do not answer", letter="d"),
    Option("responding", "", "show nodes that do", letter="r"),
    Option("list-reasons", "", "show why nodes take no work", letter="R"),
    Option("Node", "", "give each node a row", letter="N"),
    Option("exact", "", "put only nodes of one size in a row", letter="e"),
    Option("summarize", "", "give each partition one row", letter="s"),
    Option("long", "", "show more columns", letter="l"),
    Option("format", "FORMAT", "choose columns by letter", letter="o"),
    Option("Format", "FORMAT", "choose columns by name", letter="O"),
    Option("sort", "LETTERS", "order the rows", letter="S"),
    Option("noheader", "", "leave out the heading", letter="h"),
    Option("all", "", "accepted; no partition is hidden", letter="a"),
    *(Option(name, "", "the same") for name in ("hide", "local", "noconvert")),
    *COMMON,
    *refused("use `watch sinfo`", "i,iterate"),
    *refused("use -o, or `bpspool status --json`", "json yaml"),
    *refused("leave it out", "T,reservation federation"),
)
_VARIABLES = {"SINFO_FORMAT": "format", "SINFO_PARTITION": "partition", "SINFO_SORT": "sort"}
# By the options that choose them. P and N stand for the widths that the names need.
_FORMATS = {
    ("list-reasons",): "%20E %9u %19H %N",
    ("summarize",): "%{P}P %.5a %.10l %.16F %N",
    ("Node", "long"): "%{N}N %.6D %.{P}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%{N}N %.6D %.{P}P %6t",
    ("long",): "%{P}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%{P}P %.5a %.10l %.6D %.6t %N",
}
_STATES = (
    *("all", "allocated", "cloud", "completing", "down", "drained", "draining", "drng"),
    *("fail", "future", "idle", "maint", "mixed", "no_respond", "npc", "perfctrs"),
    *("planned", "power_down", "powered_down", "powering_down", "powering_up", "power_up"),
    *("reboot_issued", "reboot_requested", "reserved", "resv", "unknown"),
)
_SUMS = "ACDFN"  # The letters of columns that add their nodes up,
_SIZES = "cdemzOXY"  # and of those that give the least, with a plus if some have more.


class Group(NamedTuple):
    queue: Queue
    is_default: bool
    members: list[Member]


def _of_a_node(value: Callable[[Member], object], absent: str = "n/a") -> Callable[[Group], object]:
    return lambda group: value(group.members[0]) if group.members else absent


def _least(value: Callable[[Member], int]) -> Callable[[Group], str]:
    def text(group: Group) -> str:
        found = set(map(value, group.members))
        return f"{min(found, default=0)}{'+' * (len(found) > 1)}"

    return text


def _node_counts(group: Group) -> list[int]:
    busy = sum(member.used > 0 for member in group.members)
    idle = sum(member.state == "idle" for member in group.members)
    return [busy, idle, len(group.members) - busy - idle, len(group.members)]


def _cpu_counts(group: Group) -> str:
    busy, total = sum(it.used for it in group.members), sum(it.cpus for it in group.members)
    idle = sum(member.cpus - member.used for member in group.members if not member.reason)
    return f"{busy}/{idle}/{total - busy - idle}/{total}"


def _limit(group: Group) -> str:
    return brief_duration(group.queue.run_time) if group.queue.run_time else "infinite"


_CPUS = _least(lambda member: member.cpus)
_FIELDS: tuple[Field[Group], ...] = (
    Field("a", "Available", "AVAIL", lambda it: "up"),
    Field("b", "features_act", "ACTIVE_FEATURES", _of_a_node(lambda it: it.features)),
    Field("c", "CPUs", "CPUS", _CPUS),
    Field("d", "Disk", "TMP_DISK", _least(lambda it: it.disk_megabytes)),
    Field("e", "FreeMem", "FREE_MEM", _least(lambda it: it.free_megabytes)),
    Field("f", "Features", "AVAIL_FEATURES", _of_a_node(lambda it: it.features)),
    Field("g", "Groups", "GROUPS", lambda it: ",".join(it.queue.allowed) or "all"),
    Field("h", "OverSubscribe", "OVERSUBSCRIBE", lambda it: "NO"),
    Field("l", "Time", "TIMELIMIT", _limit),
    Field("m", "Memory", "MEMORY", _least(lambda it: it.megabytes)),
    Field("n", "NodeHost", "HOSTNAMES", _of_a_node(lambda it: it.node.name, "")),
    Field("o", "NodeAddr", "NODE_ADDR", _of_a_node(lambda it: it.node.name, "")),
    Field("p", "PriorityTier", "PRIO_TIER", lambda it: 1),
    Field("r", "Root", "ROOT", lambda it: "no"),
    Field("s", "Size", "JOB_SIZE", lambda it: "1-infinite"),
    Field(
        "t", "StateCompact", "STATE", _of_a_node(lambda it: SHORT_STATES.get(it.state, it.state))
    ),
    Field("u", "User", "USER", lambda it: "Unknown"),
    Field("v", "Version", "VERSION", lambda it: VERSION),
    Field("w", "Weight", "WEIGHT", lambda it: 1),
    Field("z", "SocketCoreThread", "S:C:T", lambda it: f"1:{_CPUS(it)}:1"),
    Field("A", "NodeAI", "NODES(A/I)", lambda it: "{}/{}".format(*_node_counts(it))),
    Field("C", "CPUsState", "CPUS(A/I/O/T)", _cpu_counts),
    Field("D", "Nodes", "NODES", lambda it: len(it.members)),
    Field("E", "Reason", "REASON", _of_a_node(lambda it: printable(it.reason) or "none")),
    Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda it: "/".join(map(str, _node_counts(it)))),
    Field("G", "Gres", "GRES", _of_a_node(lambda it: it.gres, "(null)")),
    Field("H", "TimeStamp", "TIMESTAMP", lambda it: "Unknown"),
    Field("L", "DefaultTime", "DEFAULTTIME", lambda it: _limit(it) if it.queue.run_time else "n/a"),
    Field("N", "NodeList", "NODELIST", lambda it: hostlist.fold(m.node.name for m in it.members)),
    Field("O", "CPUsLoad", "CPU_LOAD", _of_a_node(lambda it: f"{it.node.heartbeat.load:.2f}")),
    Field("P", "Partition", "PARTITION", lambda it: it.queue.name + "*" * it.is_default),
    Field("R", "PartitionName", "PARTITION", lambda it: it.queue.name),
    Field("T", "StateLong", "STATE", _of_a_node(lambda it: it.state)),
    Field("V", "Cluster", "CLUSTER", lambda it: CLUSTER),
    Field("X", "Sockets", "SOCKETS", lambda it: 1),
    Field("Y", "Cores", "CORES", _CPUS),
    Field("Z", "Threads", "THREADS", lambda it: 1),
)


async def sinfo(call: Call) -> int:
    options, operands = query_options(call, "[OPTIONS]", _OPTIONS, _VARIABLES)
    if operands:
        raise SlurmError(f"Unrecognized option: {operands[0]}", cure="name nodes with -n")
    layout = _format(call, options)
    merged = _SUMS if "exact" in options else _SUMS + _SIZES
    keys = [field.value for field in layout.fields if field.letter not in merged]
    groups: dict[tuple[object, ...], Group] = {}
    names_partitions = any(field.letter in "PR" for field in layout.fields)
    for single in (it for it in _singles(call, options) if it.members or names_partitions):
        names = [member.node.name for member in single.members if "Node" in options]
        key = (*names, *(value(single) for value in keys))
        group = groups.setdefault(key, single._replace(members=[]))
        group.members.extend(single.members)
    # A node that is in two partitions counts once in a row that shows neither.
    rows = [
        it._replace(members=list({each.node.name: each for each in it.members}.values()))
        for it in groups.values()
    ]
    rows = formats.sort(rows, options.get("sort", "N" * ("Node" in options)), _FIELDS)
    if "noheader" not in options:
        call.out(f"{time.ctime(call.state.now)}\n" * ("long" in options) + layout.heading)
    call.out("".join(map(layout.line, rows)))
    return 0


def _format(call: Call, options: dict[str, str]) -> Format[Group]:
    if "Format" in options:
        return Format.by_names(options["Format"], _FIELDS, "node")
    stock = next(text for names, text in _FORMATS.items() if options.keys() >= set(names))
    widths = {
        "P": max([9, *(len(name) + 1 for name in call.state.site.queues)]),
        "N": max([9, *map(len, call.state.nodes)]),
    }
    return Format.by_letters(options.get("format", stock.format(**widths)), _FIELDS, "node")


def _singles(call: Call, options: dict[str, str]) -> list[Group]:
    """A group for each chosen node in each chosen partition, and one for an empty partition."""
    queues = partitions.selected(call, options.get("partition", ""))
    hosts = set(hosts_in(options.get("nodes", "")))
    states = tuple(items(options.get("states", "").lower()))
    if unknown := [word for word in states if not any(it.startswith(word) for it in _STATES)]:
        cure = f"choose among {', '.join(_STATES)}"
        raise SlurmError(f"Invalid node state specified: {unknown[0]}", cure=cure)
    default, everyone = partitions.default_partition(call), members(call)

    def is_chosen(member: Member) -> bool:
        spellings: tuple[str, ...] = (
            member.state,
            SHORT_STATES.get(member.state, member.state),
            "all",
        )
        spellings += () if member.node.up else ("no_respond",)
        return (
            (not hosts or member.node.name in hosts)
            and (not states or any(each.startswith(states) for each in spellings))
            and ("list-reasons" not in options or bool(member.reason))
            and ("dead" if member.node.up else "responding") not in options
        )

    found = []
    for name, queue in call.state.site.queues.items():
        if not queues or name in queues:
            chosen = [[each] for each in everyone if each.queue.name == name and is_chosen(each)]
            empty: list[list[Member]] = [] if options.keys() & {"Node", "list-reasons"} else [[]]
            found += [Group(queue, name == default, each) for each in chosen or empty]
    return found
