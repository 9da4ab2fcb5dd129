"""condor_q -analyze and -better-analyze: why a proc waits, by the scheduler's own verdict."""

from copy import copy

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler import classad
from spooler.dialects.call import Call
from spooler.dialects.condor import columns
from spooler.dialects.condor.cluster import Cluster, JobStatus


def analysis(call: Call, cluster: Cluster, task: int, *, detailed: bool) -> str:
    job, ad, scheduler = copy(cluster.job), cluster.ad(task), call.scheduler
    needs = job.spec.needs_of(task)
    job.spec = replace(job.spec, needs=needs)
    name, label = f"{job.id}.{task:03}", f"{job.id:03}.{task:03}: "
    requirements = classad.parse(needs.requirements or "true")
    asked = [("TARGET.Cpus", needs.per_node or 1, "RequestCpus")]
    asked += [("TARGET.Memory", needs.memory, "RequestMemory")]
    asked += [("TARGET.Gpus", needs.gpus, "RequestGPUs")]
    conditions = classad.clauses(requirements) if needs.requirements else []
    conditions += [classad.parse(f"{have} >= {want}") for have, amount, want in asked if amount]
    texts = [printable(classad.unparse(each, literal_backslash=True)) for each in conditions]
    lines = [f"The Requirements expression for job {name} is", ""]
    lines += ["    " + " && ".join(f"({text})" for text in texts), ""]

    nodes = [node.name for node in call.state.nodes.values() if node.slots]
    machines = [scheduler.node_ad(node) for node in nodes]
    machines = [classad.Ad({**machine, "Cpus": machine["Slots"]}) for machine in machines]
    if detailed:
        read = set().union(*map(classad.references, conditions))
        lines += [f"Job {name} defines the following attributes:", ""]
        lines += [f"    {n} = {columns.text(ad, n)}" for n in sorted(ad) if n.lower() in read]
        lines += ["", f"The Requirements expression for job {name} reduces to these conditions:"]
        lines += ["", "         Slots", "Step    Matched  Condition", "-----  --------  ---------"]
        for step, (condition, text) in enumerate(zip(conditions, texts, strict=True)):
            matched = sum(classad.holds(condition, ad, each, call.state.now) for each in machines)
            lines.append(f"{f'[{step}]':5} {matched:9}  {text}")
        lines.append("")

    status = cluster.status(task)
    if status is JobStatus.HELD:
        lines += [f"{label} Job is held.", "", f"Hold reason: {columns.text(ad, 'HoldReason')}", ""]
    elif status is not JobStatus.IDLE:
        return "\n".join([*lines, f"{label} Job is {status.name.lower()}.", "", ""])
    elif job.id in call.state.jobs:
        lines += [*map(printable, scheduler.explain(job, call.state.now).lines()), ""]
    if needs.min_slots:
        suited = {node for _, node in scheduler.suitable(job.owner, job.group, needs)}
        fitting = {
            node
            for node, machine in zip(nodes, machines, strict=True)
            if all(classad.holds(each, ad, machine, call.state.now) for each in conditions)
        }
        lines += _summary(call, label, len(nodes), fitting, suited & fitting, job.owner.uid)
    return "\n".join([*lines, ""])


def _summary(
    call: Call, label: str, total: int, fitting: set[str], willing: set[str], uid: int
) -> list[str]:
    state = call.state
    full = {node for node in willing if call.scheduler.slots_used(node) >= state.nodes[node].slots}
    own = {n for n in full for a in state.attempts_on(n) if state.jobs[a.id.job].owner.uid == uid}
    counts = {
        "are rejected by your job's requirements": total - len(fitting),
        "reject your job because of their own requirements": len(fitting - willing),
        "match and are already running your jobs": len(own),
        "match but are serving other users": len(full - own),
        "are able to run your job": len(willing - full),
    }
    lines = [f"{label} Run analysis summary ignoring user priority.  Of {total} machines,"]
    lines += [f"{count:7} {text}" for text, count in counts.items()]
    if not fitting:
        lines += ["", "WARNING:  Be advised:", "   No machines matched the jobs's constraints"]
    return [*lines, ""]
