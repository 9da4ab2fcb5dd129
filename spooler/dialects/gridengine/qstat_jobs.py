"""`qstat -j`: the details of some jobs or, with none named, the reasons why jobs wait."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodeagent.protocol.attempt import AttemptId, Usage
from nodeagent.protocol.text import printable
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.gridengine import details, waiting_reasons
from spooler.dialects.gridengine.details_xml import job_element, message_element
from spooler.dialects.gridengine.flags import failure
from spooler.dialects.gridengine.selection import (
    BadJobList,
    find_jobs,
    owned_by,
    parse_selector,
)
from spooler.dialects.gridengine.waiting_reasons import SchedulerMessage
from spooler.dialects.gridengine.xml_text import DECLARATION, Element, render, schema
from spooler.model.job import Job

_RULE = "=" * 62 + "\n"
_IDS_ON_A_LINE = 8


async def show_jobs(call: Call, names: Sequence[str], users: Sequence[str], xml: bool) -> int:
    jobs = _find(call, names, users)
    if not jobs and xml:
        unknown = render((("ST_name", name) for name in names), 2)
        call.out(f"{DECLARATION}<unknown_jobs >\n{unknown}</unknown_jobs>\n")
        return 0
    if not jobs:
        raise failure(f"Following jobs do not exist: \n{', '.join(names)}")
    used = {} if xml else await call.usage(jobs)
    texts = _as_xml(call, jobs) if xml else (_as_text(call, job, used) for job in _live(jobs))
    await pacing.write(call, texts, pacing.PARAGRAPHS)
    return 0


async def show_reasons(call: Call, xml: bool) -> int:
    waiting: dict[SchedulerMessage, list[int]] = defaultdict(list)
    verdicts: waiting_reasons.Verdicts = {}
    async for jobs in pacing.slices(call, list(call.state.jobs.values()), pacing.ROWS):
        for job in _live(jobs):
            for reason in waiting_reasons.of_job(call, job, verdicts):
                waiting[reason].append(job.id)
    if xml:
        messages = [message_element(*reason, jobs) for reason, jobs in waiting.items()]
        body = render([("element", [("SME_message_list", messages)])], 1)
        call.out(f"{DECLARATION}<message  {schema('qstat/message')}>\n{body}</message>\n")
    elif not waiting:
        call.out(f"{'scheduling info:':{details.COLUMN}}There are no messages available\n\n")
    else:
        await pacing.write(call, _reason_lines(waiting), pacing.LINES)
    return 0


def _find(call: Call, names: Sequence[str], users: Sequence[str]) -> list[Job]:
    found: dict[int, Job] = {}
    for name in names:
        try:
            jobs = find_jobs(call.state, parse_selector(name), None)
        except BadJobList:
            continue
        found |= {job.id: job for job in (owned_by(jobs, users) if users else jobs)}
    return [found[number] for number in sorted(found)]


def _live(jobs: list[Job]) -> Iterator[Job]:
    """Jobs end between the slices of a long answer."""
    return (job for job in jobs if not job.ended)


def _as_text(call: Call, job: Job, used: dict[AttemptId, Usage]) -> str:
    request, variables = details.request_of(call, job), details.own_variables(call, job)
    whose = job.owner, job.group
    return _RULE + details.describe(job.spec, request, *whose, job, call, variables, used)


def _as_xml(call: Call, jobs: list[Job]) -> Iterator[str]:
    yield f"{DECLARATION}<detailed_job_info  {schema('qstat/detailed_job_info')}>\n  <djob_info>\n"
    messages: list[Element] = []
    for job in _live(jobs):
        request, variables = details.request_of(call, job), details.own_variables(call, job)
        reasons = waiting_reasons.of_job(call, job)
        messages += (message_element(*reason, [job.id]) for reason in reasons)
        yield render([job_element(call.state, job, request, variables)], 2)
    yield "  </djob_info>\n"
    if messages:
        yield "  <messages>\n    <element>\n      <SME_message_list>\n"
        yield from (render([message], 4) for message in messages)
        yield "      </SME_message_list>\n    </element>\n  </messages>\n"
    yield "</detailed_job_info>\n"


def _reason_lines(waiting: dict[SchedulerMessage, list[int]]) -> Iterator[str]:
    for reason, jobs in waiting.items():
        yield f"\n{printable(reason.text)}\n"
        for at in range(0, len(jobs), _IDS_ON_A_LINE):
            more = "," * (at + _IDS_ON_A_LINE < len(jobs))
            yield ",".join(f"\t{job}" for job in jobs[at : at + _IDS_ON_A_LINE]) + f"{more}\n"
