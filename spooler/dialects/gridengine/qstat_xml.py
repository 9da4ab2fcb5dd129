"""qstat's listings as XML, in which nothing is cut short."""

import time
from collections.abc import Iterator
from itertools import chain

from spooler.dialects.call import Call
from spooler.dialects.gridengine import details, readings
from spooler.dialects.gridengine.instances import Instance
from spooler.dialects.gridengine.job_rows import DEPARTMENT, Listing, Row
from spooler.dialects.gridengine.qstat_view import View
from spooler.dialects.gridengine.xml_text import DECLARATION, Element, render, schema, tag

OPENING = f"{DECLARATION}<job_info  {schema('qstat/qstat')}>\n"
_URGENCY: list[Element] = [
    ("JB_nurg", 0.0),
    ("JB_rrcontr", 0),
    ("JB_wtcontr", 0),
    ("JB_dlcontr", 0),
]
_TICKETS: list[Element] = [
    *(("tickets", 0), ("JB_override_tickets", 0), ("JB_jobshare", 0)),
    *(("otickets", 0), ("ftickets", 0), ("stickets", 0), ("JAT_share", 0.0)),
]


def lines(call: Call, view: View, listing: Listing) -> Iterator[str]:
    yield f"{OPENING}  <queue_info>\n"
    for instance, rows in listing.queues:
        yield f"    <Queue-List>\n{render(_queue(call, view, instance), 3)}"
        yield from (render([_job(call, view, row)], 3) for row in rows)
        yield "    </Queue-List>\n"
    yield from (render([_job(call, view, row)], 2) for row in listing.running)
    yield "  </queue_info>\n  <job_info>\n"
    yield from (render([_job(call, view, row)], 2) for row in chain(listing.waiting, listing.ended))
    yield "  </job_info>\n</job_info>\n"


def _queue(call: Call, view: View, instance: Instance) -> Iterator[Element]:
    yield "name", instance.name
    yield "qtype", instance.qtype
    yield "slots_used", instance.used
    yield "slots_resv", 0
    yield "slots_total", instance.slots
    yield "load_avg", instance.load
    yield "arch", instance.arch or None
    yield "state", instance.states or None
    yield from (("message", text) for text in instance.explained("".join(view.items("-explain"))))
    for reading in readings.of_queue(call, instance, view.items("-F")) if "-F" in view else ():
        yield tag("resource", name=reading.name, type=reading.source), reading.value


def _job(call: Call, view: View, row: Row) -> Element:
    phase = "running" if row.attempt else "zombie" if row.state == "z" else "pending"
    return f'job_list state="{phase}"', list(_fields(call, view, row))


def _fields(call: Call, view: View, row: Row) -> Iterator[Element]:
    job, extended, priorities = row.job, "-ext" in view, "-pri" in view
    yield "JB_job_number", job.id
    yield "JAT_prio", float(row.priority)
    if extended:
        yield "JAT_ntix", 0.0
    if priorities:
        yield "JB_nppri", float(row.user_priority)
    if "-urg" in view:
        yield from _URGENCY
    if priorities:
        yield "JB_priority", job.spec.priority
    yield "JB_name", job.spec.name
    yield "JB_owner", job.owner.name
    if extended:
        yield "JB_project", job.spec.needs.project
        yield "JB_department", DEPARTMENT
    yield "state", row.state
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(row.moment))
    yield "JAT_start_time" if row.attempt else "JB_submission_time", moment
    if extended:
        yield from _TICKETS
    if not view.full:
        yield "queue_name", row.queue
    if view.by_slot:
        yield "master", row.role
    yield "slots", row.slots
    yield "tasks", row.task_list or None
    if "-r" in view:
        yield from _requests(call, view, row)


def _requests(call: Call, view: View, row: Row) -> Iterator[Element]:
    job, request = row.job, details.request_of(call, row.job)
    yield "full_job_name", job.spec.name
    if request.environment:
        yield tag("requested_pe", name=request.environment), details.slot_range(request)
    if row.attempt and (grant := row.attempt.grant).environment:
        yield tag("granted_pe", name=grant.environment), grant.slots
    for name, value in request.hard_resources:
        yield tag("hard_request", name=name, resource_contribution="0.000000"), value
    for name, value in request.soft_resources:
        yield tag("soft_request", name=name), value
    for name, values in (
        ("hard_req_queue", request.hard_queues),
        ("soft_req_queue", request.soft_queues),
        ("predecessor_jobs_req", request.hold_jid),
        ("predecessor_jobs", details.predecessors(job, each_task=False)),
        ("ad_predecessor_jobs_req", request.hold_jid_ad),
        ("ad_predecessor_jobs", details.predecessors(job, each_task=True)),
    ):
        yield from ((name, str(each)) for each in values)
    yield "binding", None if "-ncb" in view else "NONE"
