"""A DAG's state in the forms that other programs read: Graphviz's, and the node status file."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from spooler import classad
from spooler.dagman.node_state import NodeState, Phase

MAX_EDGES = 10_000  # Of one PARENT line; past that they meet in a point.
_LOOKS = {
    Phase.PRE: ("ellipse", "Pre", "lightblue"),
    Phase.QUEUED: ("ellipse peripheries=2", "R", "lightblue"),
    Phase.POST: ("ellipse", "Post", "lightblue"),
    Phase.DONE: ("ellipse", "Done", "palegreen"),
    Phase.FAILED: ("box", "E", "salmon"),
    Phase.FUTILE: ("box", "Futile", "lightgray"),
}
# Each one's name and heading in HTCondor's file, in the order of its numbers there.
_STATUSES = {
    Phase.WAITING: ("NOT_READY", "Unready"),
    Phase.READY: ("READY", "Ready"),
    Phase.PRE: ("PRERUN", "Pre"),
    Phase.QUEUED: ("SUBMITTED", "Queued"),
    Phase.POST: ("POSTRUN", "Post"),
    Phase.DONE: ("DONE", "Done"),
    Phase.FAILED: ("ERROR", "Failed"),
    Phase.FUTILE: ("FUTILE", "Futile"),
}


def dot_lines(
    node_states: Sequence[NodeState], links: Iterable[tuple[Sequence[int], Sequence[int]]]
) -> Iterator[str]:
    names = [each.name.replace("\\", "\\\\").replace('"', '\\"') for each in node_states]
    yield "digraph DAG {"
    yield f'    label="DAGMan Job status at {time.ctime()}";'
    yield ""
    for name, node_state in zip(names, node_states, strict=True):
        shape, mark, colour = _LOOKS.get(node_state.phase, ("ellipse", "I", ""))
        fill = f" style=filled fillcolor={colour}" if colour else ""
        yield f'    "{name}" [shape={shape}{fill} label="{name} ({mark})"];'
    yield ""
    for number, (parents, children) in enumerate(links):
        if min(len(parents), len(children)) > 1 and len(parents) * len(children) > MAX_EDGES:
            yield f'    "join {number}" [shape=point];'
            yield from (f'    "{names[parent]}" -> "join {number}";' for parent in parents)
            yield from (f'    "join {number}" -> "{names[child]}";' for child in children)
        else:
            yield from (f'    "{names[p]}" -> "{names[c]}";' for p in parents for c in children)
    yield "}"


def status_lines(
    dags: Sequence[str], node_states: Sequence[NodeState], whole: Phase, idle: int, held: int
) -> Iterator[str]:
    now, counts = int(time.time()), Counter(node_state.phase for node_state in node_states)
    yield from _ad(
        "DagStatus",
        DagFiles=f"{{ {', '.join(map(classad.quote, dags))} }};",
        Timestamp=f"{now};",
        DagStatus=_status(whole),
        NodesTotal=f"{len(node_states)};",
        **{f"Nodes{heading}": f"{counts[phase]};" for phase, (_, heading) in _STATUSES.items()},
        JobProcsHeld=f"{held};",
        JobProcsIdle=f"{idle + held};",
    )
    for node_state in node_states:
        yield from _ad(
            "NodeStatus",
            DagNode=f"{classad.quote(node_state.name)};",
            NodeStatus=_status(node_state.phase),
            StatusDetails=f"{classad.quote(node_state.why)};",
            RetryCount=f"{node_state.retry};",
        )
    yield from _ad("StatusEnd", EndTime=f"{now};")


def _status(phase: Phase) -> str:
    return f'{list(_STATUSES).index(phase)}; /* "STATUS_{_STATUSES[phase][0]}" */'


def _ad(kind: str, **values: str) -> list[str]:
    return ["[", f'  Type = "{kind}";', *(f"  {k} = {v}" for k, v in values.items()), "]"]
