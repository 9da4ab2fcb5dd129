"""The listings of qstat that count jobs: -Q and -q for the queues, and -B for the server."""

from collections import Counter

from spooler.dialects.call import Call
from spooler.dialects.durations import format_duration
from spooler.dialects.pbs.entries import entry_of
from spooler.dialects.pbs.resources import STOCK_QUEUES
from spooler.model.refusal import Refusal

_STATES = ("Queued", "Running", "Held", "Waiting", "Transit", "Exiting")
_COUNTS = "Que   Run   Hld   Wat   Trn   Ext"
_RULES = "----- " * len(_STATES)


def named_queues(call: Call, destinations: list[str]) -> list[str]:
    """Each is QUEUE, QUEUE@SERVER or @SERVER. The last means all queues, as does none."""
    defined = (name for q in call.state.site.queues.values() for name in (q.name, *q.aliases))
    known = list(dict.fromkeys((*STOCK_QUEUES, *defined)))
    names = [destination.partition("@")[0] for destination in destinations]
    for name in set(names) - {"", *known}:
        raise Refusal(f'Unknown queue "{name}"; `qstat -Q` lists the queues')
    return names if names and all(names) else known


def show_queues(call: Call, destinations: list[str], full: bool) -> None:
    queues = _by_queue(call, destinations)
    if not full:
        call.out(f"Queue              Max   Tot Ena Str   {_COUNTS} Type\n")
        call.out(f"---------------- ----- ----- --- --- {_RULES}----\n")
    for name, states in queues.items():
        if full:
            facts = {"queue_type": "Execution", "enabled": True, "started": True}
            call.out(_paragraph(f"Queue: {name}", states, facts))
        else:
            call.out(f"{name:16}     0 {states.total():5} yes yes {_cells(states)} Exec\n")


def show_limits(call: Call, destinations: list[str]) -> None:
    queues = _by_queue(call, destinations)
    call.out(f"\nserver: {call.state.site.pbs_server}\n\n")
    call.out("Queue            Memory CPU Time Walltime Node   Run   Que   Lm  State\n")
    call.out("---------------- ------ -------- -------- ---- ----- ----- ----  -----\n")
    for name, states in queues.items():
        queue = call.scheduler.queue_named(name)
        limit = format_duration(queue.run_time) if queue and queue.run_time else "--"
        running = _counts(states)[1]
        figures = f"{running:5} {states.total() - running:5}"
        call.out(f"{name:16} {'--':^6} {'--':^8} {limit:^8} {'--':^4} {figures}   --   E R\n")


def show_server(call: Call, full: bool) -> None:
    name = call.state.site.pbs_server
    states = Counter(entry_of(call, job).state for job in call.state.jobs.values())
    if full:
        facts = {"server_state": "Active", "scheduling": True, "default_queue": STOCK_QUEUES[0]}
        call.out(_paragraph(f"Server: {name}", states, facts))
    else:
        call.out(f"Server             Max   Tot   {_COUNTS} Status\n")
        call.out(f"---------------- ----- ----- {_RULES}-----------\n")
        call.out(f"{name:16}     0 {states.total():5} {_cells(states)} Active\n")


def _by_queue(call: Call, destinations: list[str]) -> dict[str, Counter[str]]:
    queues = {name: Counter[str]() for name in named_queues(call, destinations)}
    for job in call.state.jobs.values():
        if (entry := entry_of(call, job)).queue in queues:
            queues[entry.queue][entry.state] += 1
    return queues


def _counts(states: Counter[str]) -> tuple[int, ...]:
    return states["Q"], states["R"] + states["S"], states["H"], states["W"], 0, 0


def _cells(states: Counter[str]) -> str:
    return " ".join(f"{count:5}" for count in _counts(states))


def _paragraph(title: str, states: Counter[str], facts: dict[str, object]) -> str:
    counts = " ".join(map("{}:{}".format, _STATES, _counts(states)))
    facts = facts | {"total_jobs": states.total(), "state_count": counts}
    return f"{title}\n" + "".join(f"    {key} = {value}\n" for key, value in facts.items()) + "\n"
