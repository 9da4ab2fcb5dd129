"""qhost: lists the nodes, and with them their queues, jobs and resources."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.columns import Column, Table, titled
from spooler.dialects.gridengine import job_rows, readings
from spooler.dialects.gridengine.errors import Rejection
from spooler.dialects.gridengine.flags import failure, gather, listed, misuse, with_help
from spooler.dialects.gridengine.instances import (
    Instance,
    QueueFilter,
    all_instances,
    execution_hosts,
)
from spooler.dialects.gridengine.job_rows import LIVE, Row
from spooler.dialects.gridengine.readings import ResourceReading
from spooler.dialects.gridengine.selection import owned_by
from spooler.dialects.gridengine.xml_text import DECLARATION, escaped, schema
from spooler.dialects.options import Option, by_name
from spooler.model.node import Node
from spooler.schedule.ads import named_by

FLAGS = by_name(
    Option("-F", "[resource_list...]", "add the resources of each host"),
    Option("-h", "host_list...", "only these hosts"),
    Option("-j", "", "add the jobs on each host"),
    Option("-l", "resource_list", "only hosts that offer these resources"),
    Option("-ncb", "", "leave out sockets, cores and threads"),
    Option("-q", "", "add the queues of each host"),
    Option("-u", "user_list...", "add the jobs of these users"),
    Option("-xml", "", "print XML"),
)


_NAME = titled("HOSTNAME", "%-23s")
# Each source is a load value.
_COLUMNS = (
    titled("ARCH", "%-12.12s", "arch"),
    titled("NCPU", "%4s", "num_proc"),
    titled("NSOC", "%4s", "m_socket", unless="-ncb"),
    titled("NCOR", "%4s", "m_core", unless="-ncb"),
    titled("NTHR", "%4s", "m_thread", unless="-ncb"),
    titled("LOAD", "%5s", "load_avg"),
    titled("MEMTOT", "%7s", "mem_total"),
    titled("MEMUSE", "%7s", "mem_used"),
    titled("SWAPTO", "%7s", "swap_total"),
    titled("SWAPUS", "%7s", "swap_used"),
)
_JOB_HEADING = (
    "   job-ID  prior   name       user         state submit/start at     queue      master "
    f"ja-task-ID \n   {'-' * 94}\n"
)


class _HostRow(NamedTuple):
    name: str
    cells: dict[Column, str]
    resources: list[ResourceReading]
    queues: list[Instance]
    jobs: list[Row]


@with_help(FLAGS)
async def qhost(call: Call) -> int:
    given = gather("qhost", FLAGS, call.arguments)
    table = Table((_NAME, *_COLUMNS), given, gap=" ")
    columns = table.columns[1:]
    nodes = _chosen(call, given)
    queues: dict[str, list[Instance]] = defaultdict(list)
    for instance in all_instances(call.scheduler) if "-q" in given else ():
        queues[instance.node.name].append(instance)
    jobs = _jobs(call, listed(given.get("-u", ["*"] * ("-j" in given))))
    wanted = listed(given.get("-F", ()))
    of_site = readings.of_host(call, None, wanted) if "-F" in given else []
    hosts = [_HostRow("global", dict.fromkeys(columns, "-"), of_site, [], [])] * ("-l" not in given)
    async for part in pacing.slices(call, nodes, pacing.ROWS):
        for node in part:
            resources = readings.of_host(call, node, wanted) if "-F" in given else []
            cells = _cells(node, columns)
            hosts.append(_HostRow(node.name, cells, resources, queues[node.name], jobs[node.name]))
    texts = _as_xml(hosts) if "-xml" in given else _as_text(table, hosts, bool(given.get("-F")))
    await pacing.write(call, texts, pacing.LINES)
    return 0


def _chosen(call: Call, given: dict[str, list[str]]) -> list[Node]:
    nodes = execution_hosts(call.state)
    if "-h" in given:
        names = tuple(listed(given["-h"]))
        for name in names:
            if not any(named_by(known, (name,)) for known in ("global", *call.state.nodes)):
                raise misuse("qhost", FLAGS, f'error: can\'t resolve hostname "{name}"')
        nodes = [node for name, node in sorted(call.state.nodes.items()) if named_by(name, names)]
    if "-l" in given:
        try:
            offering = {each.node.name for each in QueueFilter.of(given).select(call)}
        except Rejection as rejection:
            raise failure(f"error: {rejection}", rejection.hint) from None
        nodes = [node for node in nodes if node.name in offering]
    return nodes


def _jobs(call: Call, users: list[str]) -> dict[str, list[Row]]:
    state = call.state
    rows: dict[str, list[Row]] = defaultdict(list)
    for job in owned_by((state.jobs[number] for number in sorted(state.running)), users):
        for row in job_rows.running_rows(state, job, LIVE):
            for part in job_rows.by_node(row):
                rows[part.queue.partition("@")[2]] += job_rows.by_slot(state, part)
    return rows


def _cells(node: Node, columns: list[Column]) -> dict[Column, str]:
    def cell(value: str | int | float) -> str:
        if isinstance(value, int):
            return readings.size(value, 1)
        return value if isinstance(value, str) else f"{value:.2f}"

    values = readings.load_values(node)
    return {column: cell(values.get(column.source, "-")) for column in columns}


def _as_text(table: Table, hosts: list[_HostRow], some_resources: bool) -> Iterator[str]:
    if hosts:
        yield f"{table.heading}\n{'-' * len(table.heading)}\n"
    for host in hosts:
        yield f"{table.line(host.name, *host.cells.values())}\n"
        for at, reading in enumerate(host.resources):
            yield f"{'    Host Resource(s):   ' * (some_resources and not at)}   {reading}\n"
        for each in host.queues:
            yield f"   {each.queue.name:20} {each.qtype:5} {each.occupancy:13} {each.states}\n"
            yield from _job_lines([row for row in host.jobs if row.queue == each.name], False)
        if host.jobs and not host.queues:
            yield _JOB_HEADING
            yield from _job_lines(host.jobs, True)


def _job_lines(rows: list[Row], with_queue: bool) -> Iterator[str]:
    last = None
    for row in rows:
        lead = (
            f"   {row.job.id:7} {row.priority:7.5f} {row.job.spec.name:10.10} "
            f"{row.job.owner.name:12.12} {row.state:5} {row.time} "
        )
        queue = f"{row.queue:10.10} " * with_queue
        lead = " " * len(lead) if row.attempt is last else lead
        yield f"{lead}{queue}{row.role:6} {row.task_list or ' ' * 7}\n"
        last = row.attempt


def _as_xml(hosts: list[_HostRow]) -> Iterator[str]:
    yield f"{DECLARATION}<qhost {schema('qhost/qhost')}>\n"
    for host in hosts:
        yield f" <host name='{escaped(host.name)}'>\n"
        for column, cell in host.cells.items():
            name = "arch_string" if column.source == "arch" else column.source
            yield _value("hostvalue", cell, name=name)
        for each in host.resources:
            yield _value("resourcevalue", each.value, name=each.name, dominance=each.source)
        for instance in host.queues:
            yield _group("queue", "qname", instance.queue.name, _queue_values(instance))
        for row in host.jobs:
            yield _group("job", "jobid", str(row.job.id), _job_values(row))
        yield " </host>\n"
    yield "</qhost>\n"


def _queue_values(instance: Instance) -> dict[str, object]:
    return {
        "qtype_string": instance.qtype,
        "slots_used": instance.used,
        "slots": instance.slots,
        "slots_resv": 0,
        "state_string": instance.states,
    }


def _job_values(row: Row) -> dict[str, object]:
    return {
        "priority": f"'{row.priority:f}'",
        "qinstance_name": row.queue,
        "job_name": row.job.spec.name,
        "job_owner": row.job.owner.name,
        "job_state": row.state,
        "start_time": int(row.moment),
        "pe_master": row.role,
        **({"taskid": row.task_list} if row.task_list else {}),
    }


def _group(kind: str, key: str, owner: str, values: dict[str, object]) -> str:
    lines = (_value(f"{kind}value", v, **{key: owner, "name": k}) for k, v in values.items())
    return f" <{kind} name='{escaped(owner)}'>\n{''.join(lines)} </{kind}>\n"


def _value(element: str, value: object, /, **attributes: str) -> str:
    named = "".join(f" {key}='{escaped(text)}'" for key, text in attributes.items())
    text = escaped(str(value)).replace("&apos;", "'")
    return f"   <{element}{named}>{text}</{element}>\n"
