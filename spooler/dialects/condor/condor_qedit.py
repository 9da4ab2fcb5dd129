"""condor_qedit: changes attributes of queued procs. One that runs has them at its next start."""

import os
import re
from collections import defaultdict

from msgspec.structs import replace

from spooler import classad
from spooler.classad import Ad
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import attributes, options, past_runs
from spooler.dialects.condor.ad_text import expression
from spooler.dialects.condor.cluster import Cluster
from spooler.dialects.condor.demand import Demand, demand_of
from spooler.dialects.condor.description import Description, Edit, encode
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.proc import Proc
from spooler.dialects.condor.selection import Selection, target
from spooler.dialects.options import Option
from spooler.model.job import JobSpec, Payload
from spooler.model.refusal import Refusal
from spooler.model.task_set import TaskSet

MAX_EDITS = 1000
OPTIONS = (Option("constraint", "VALUE", "Take the jobs that meet this expression"),)
# Attributes that are texts, with the submit command of each and how it is written there.
_COMMANDS = {
    "cmd": ("executable", "{}"),
    "args": ("arguments", "{}"),
    "arguments": ("arguments", '"{}"'),
    "environment": ("environment", '"{}"'),
    "iwd": ("initialdir", "{}"),
    "in": ("input", "{}"),
    "out": ("output", "{}"),
    "err": ("error", "{}"),
    "transferinput": ("transfer_input_files", "{}"),
    "transferoutput": ("transfer_output_files", "{}"),
    "jobbatchname": ("batch_name", "{}"),
}


@reporting
async def condor_qedit(call: Call) -> int:
    # A value may be a negative number, so only a word with a letter is an option.
    line = options.parse([re.sub(r"^-(?=\d)", " -", word) for word in call.arguments], OPTIONS)
    words, constraints = line.operands, line.all("constraint")
    targets = [] if constraints or not words else [target(words.pop(0))]
    while words and re.fullmatch(r"\d+(\.\d*)?", words[0]):
        targets.append(target(words.pop(0)))
    values = _values(words)
    found = await Selection(targets, constraints, call.state.now).live(call)
    found = [(cluster, tasks) for cluster, tasks in found if call.may_control(cluster.job)]
    if not found:
        raise Refusal("no job of yours in the queue matches; condor_q lists them")
    changes = [(c.job.id, *await _edited(call, c, tasks, values)) for c, tasks in found]
    for number, spec, payload in changes:
        if job := call.state.jobs.get(number):
            call.alter(job, spec, payload)
    count = sum(len(tasks) for _, tasks in found)
    call.out("".join(f'Set attribute "{name}" for {count} matching jobs.\n' for name in values))
    return 0


def _values(words: list[str]) -> dict[str, str]:
    values = {}
    while words:
        name, equals, value = words.pop(0).partition("=")
        value = value if equals or not words else words.pop(0)
        if not re.fullmatch(r"[A-Za-z_]\w*", name.strip(), re.ASCII) or not value.strip():
            break
        values[name.strip()] = classad.unparse(expression(value))
    else:
        if values:
            return values
    raise Refusal("name the jobs, and then give ATTRIBUTE VALUE, as in 12.0 RequestMemory 2048")


async def _edited(
    call: Call, cluster: Cluster, tasks: TaskSet, values: dict[str, str]
) -> tuple[JobSpec, Payload]:
    job, description = cluster.job, cluster.description
    if description is None:
        raise Refusal(f"job {job.id} did not come from condor_submit; try qalter or scontrol")
    if len(description.edits) >= MAX_EDITS:
        raise Refusal(f"cluster {job.id} has had {MAX_EDITS} edits; submit it again")
    macros = dict(_macro(cluster, description, tasks.first, *each) for each in values.items())
    description = replace(
        description,
        edits=(*description.edits, Edit(tasks, macros)),
        spellings={f"my.{name.lower()}": name for name in values} | description.spellings,
    )
    demands: defaultdict[Demand, list[int]] = defaultdict(list)
    async for part in pacing.slices(call, tasks, pacing.PARAGRAPHS):
        for task in part:
            proc = Proc(description, job.id, task)
            attributes.everything(proc)  # For its checks.
            own = attributes.custom(proc, attributes.custom_commands(proc))
            demands[demand_of(proc, own, [], past_runs.of(job, task))].append(task)
    spec = job.spec
    for demand, same in demands.items():
        if (demand.job_rules, demand.not_before) != (spec.job_rules, spec.not_before):
            if tasks != cluster.procs:
                raise Refusal(f"all procs of a cluster share that; edit the whole of {job.id}")
            spec = replace(spec, job_rules=demand.job_rules, not_before=demand.not_before)
        spec = spec.with_part(TaskSet.of(same), demand.needs, demand.priority)
    return spec, replace(call.payload(job), request=encode(description))


def _macro(
    cluster: Cluster, description: Description, task: int, name: str, value: str
) -> tuple[str, str]:
    """The line of a submit file that would give the attribute that value."""
    key, proc = name.lower(), Proc(description, cluster.job.id, task)
    if key in _COMMANDS:
        text = classad.evaluate(expression(value), Ad())
        if not isinstance(text, str):
            raise Refusal(f"{name} is a text; write it in double quotes, as in '\"{os.devnull}\"'")
        command, form = _COMMANDS[key]
        return command, form.format(_literal(text if form == "{}" else text.replace('"', '""')))
    open_to_change = set(map(str.lower, attributes.requested(proc))) - {"jobuniverse"}
    own = f"my.{key}" in proc.macros.defined and not key.startswith("dag")
    if not own and key not in open_to_change and key in cluster.ad(task).names:
        raise Refusal(f"{name} cannot be changed; remove the job, and submit it again")
    return f"my.{key}", _literal(value)


def _literal(text: str) -> str:
    return text.replace("$", "$(DOLLAR)")
