"""Orders the admin's prolog and epilog on each node of an attempt, and the health check.

    a grant --> the prolog on all of its nodes --> the steps --> the epilog on all --> the end

An elastic attempt gains nodes as it runs, and its programs wait for each one's prolog. The slots
are held until the epilogs have ended. node_checks.py hears how each script went.
"""

from nodeagent.protocol.messages import RunScript, ScriptKind
from spooler.core.effects import Effects, SaveAttempt, Send
from spooler.core.state import State
from spooler.model.attempt import Attempt
from spooler.model.script_line import ScriptLine

# Nothing here is chosen by a job's owner, since these scripts may run as root.
VARIABLES = {
    "host": "BPSPOOL_NODE",
    "job_id": "JOB_ID",
    "ja_task_id": "JOB_TASK_ID",
    "job_owner": "JOB_OWNER",
    "queue": "QUEUE",
    "pe": "PE",
}


def order(state: State, kind: ScriptKind, node: str, attempt: Attempt | None = None) -> Send:
    """A script that the admin has taken away meanwhile passes at once."""
    values = {"host": node}
    if attempt:
        values |= {
            "job_id": str(attempt.id.job),
            "ja_task_id": str(attempt.id.task),
            "job_owner": state.jobs[attempt.id.job].owner.name,
            "queue": attempt.grant.queue,
            "pe": attempt.grant.environment,
        }
    line = getattr(state.site.node_scripts, kind)
    argv = tuple(ScriptLine.parse(line).expand(values)) if line else ()
    variables = {VARIABLES[name]: value for name, value in values.items()}
    which = attempt.id if attempt else None
    return Send(node, RunScript(kind, which, argv, variables, state.site.script_timeout))


def send_prologs(state: State, attempt: Attempt) -> Effects:
    """To the nodes that it has gained. A pilot is another site's machine, and gets none."""
    scripts = state.site.node_scripts
    if not (scripts.prolog or scripts.epilog) or state.jobs[attempt.id.job].spec.lease:
        return
    grants = (
        [h.grant for h in attempt.elastic.grants.values()] if attempt.elastic else [attempt.grant]
    )
    gained = {node for grant in grants for node in grant.nodes} - attempt.prepared
    if not (nodes := {node for node in gained if not state.nodes[node].pilot}):
        return
    attempt.prepared |= nodes
    if scripts.prolog:
        attempt.preparing |= nodes
        state.preparing.add(attempt.id)
        yield from (order(state, ScriptKind.PROLOG, node, attempt) for node in sorted(nodes))
    yield SaveAttempt(attempt)


def send_epilogs(state: State, attempt: Attempt) -> Effects:
    """Afterwards the attempt is `sweeping` the nodes whose epilog it must wait for, if any."""
    attempt.sweeping = frozenset()
    if attempt.in_epilog or not (attempt.prepared and state.site.node_scripts.epilog):
        return
    nodes = [name for name in sorted(attempt.prepared) if name in state.nodes]
    nodes = [name for name in nodes if state.nodes[name].up]
    attempt.in_epilog, attempt.sweeping = True, frozenset(nodes)
    yield from (order(state, ScriptKind.EPILOG, node, attempt) for node in nodes)
    yield SaveAttempt(attempt)
