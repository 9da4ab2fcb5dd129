"""condor_status: shows each node as one slot with all that is free, and one for each grant."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from spooler.classad import Ad
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import ad_text, options
from spooler.dialects.condor.cluster import slot_name
from spooler.dialects.condor.columns import duration, number, text
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.selection import Selection
from spooler.dialects.options import Option
from spooler.model.node import Node

OPTIONS = (
    Option("total", "", "Print the totals alone"),
    Option("totals", shortest=6, same_as="total"),
    Option("available", "", "List the slots that can take a job", shortest=2),
    Option("claimed", "", "List the slots that run a job", shortest=2),
    Option("run", same_as="claimed"),
    Option("compact", "", "Print a line for each node", shortest=3),
    Option("startd", "", "List slots, as usual", shortest=5),
    *ad_text.OPTIONS,
)
_ONLY = {"available": 'State == "Unclaimed" && Cpus > 0', "claimed": 'State == "Claimed"'}
_STATES = ["Owner", "Claimed", "Unclaimed", "Matched", "Preempting", "Drain", "Backfill", "BkIdle"]


@reporting
async def condor_status(call: Call) -> int:
    line, now = options.parse(call.arguments, OPTIONS), call.state.now
    tests = line.all("constraint") + [test for name, test in _ONLY.items() if name in line]
    selection, names = Selection((), tests, now), {word.lower() for word in line.operands}
    ads: list[Ad] = []
    async for nodes in pacing.slices(call, sorted(call.state.nodes), 10):
        for node in filter(None, map(call.state.nodes.get, nodes)):
            for ad in _slots(call, node) if node.up and node.slots else ():
                is_named = not names or names & {node.name.lower(), text(ad, "Name").lower()}
                ads += [ad] if is_named and selection.accepts(ad) else []
    listed = [ad for ad in ads if "compact" not in line or "PartitionableSlot" in ad]
    if ad_text.is_wanted(line):
        await ad_text.write(call, line, listed)
    elif ads:
        if "total" not in line:
            table = _compact(listed) if "compact" in line else _table(listed, now)
            await pacing.write(call, table, pacing.PARAGRAPHS)
        call.out("".join(_totals(ads)))
    return 0


def _slots(call: Call, node: Node) -> Iterator[Ad]:
    state = call.state
    whole = call.scheduler.node_ad(node.name)
    memory, gpus = number(whole, "Memory"), number(whole, "Gpus")
    shared = {**whole, "MyType": "Machine", "SlotID": 1, "TotalLoadAvg": whole.get("LoadAvg")}
    shared |= {"TotalCpus": float(node.slots), "TotalMemory": memory, "TotalGpus": gpus}
    shared |= {"TotalSlotCpus": float(node.slots), "TotalSlotMemory": memory}
    grants = [
        (share, attempt)
        for attempt in state.attempts_on(node.name)
        for share in attempt.grant.shares
        if share.node == node.name
    ]
    free = {
        "Name": f"slot1@{node.name}",
        "SlotType": "Partitionable",
        "PartitionableSlot": True,
        "NumDynamicSlots": len(grants),
        "State": "Drained" if node.drained else "Unclaimed",
        "Activity": "Idle",
        "Cpus": max(node.slots - call.scheduler.slots_used(node.name), 0),
        "Memory": memory - (sum(share.memory for share, _ in grants) >> 20),
        "Gpus": gpus - sum(len(share.gpus) for share, _ in grants),
    }
    yield Ad({**shared, **free})
    for share, attempt in sorted(grants, key=lambda each: each[0].slots):
        taken = {
            "Name": slot_name(node.name, share.slots),
            "SlotType": "Dynamic",
            "DynamicSlot": True,
            "State": "Claimed",
            "Activity": "Suspended" if attempt.suspended else "Busy",
            "EnteredCurrentActivity": int(attempt.started),
            "Cpus": len(share.slots),
            "Memory": share.memory >> 20,
            "Gpus": len(share.gpus),
            "JobId": f"{attempt.id.job}.{attempt.id.task}",
            "RemoteOwner": f"{state.jobs[attempt.id.job].owner.name}@{state.site.master}",
        }
        yield Ad({**shared, **taken})


def _table(ads: list[Ad], now: float) -> Iterator[str]:
    form = "{:{}} {:10} {:6} {:9} {:9} {:>5} {:>{}} {}\n"
    names, sizes = (max(len(text(ad, name)) for ad in ads) for name in ("Name", "Memory"))
    names, sizes = max(names, 18), max(sizes, 4)
    states = "OpSys      Arch   State     Activity LoadAv"
    yield f"{'Name':{names}} {states} {'Mem':{sizes}}  ActvtyTime\n\n"
    for ad in ads:
        cells = [text(ad, name) for name in ("OpSys", "Arch", "State", "Activity")]
        load = f"{float(text(ad, 'LoadAvg')):.3f}"
        busy = duration(now - (number(ad, "EnteredCurrentActivity") or now))[1:]
        yield form.format(text(ad, "Name"), names, *cells, load, text(ad, "Memory"), sizes, busy)


def _compact(ads: list[Ad]) -> Iterator[str]:
    width = max([12, *(len(text(ad, "Machine")) for ad in ads)])
    figures = "Slots Cpus Gpus  TotalGb FreCpu  FreeGb  CpuLoad ST"
    yield f"{'Machine':{width}} Platform     {figures}\n\n"
    for ad in ads:
        slots, cpus, gpus, memory, free_cpus, free_memory = (
            number(ad, name)
            for name in (
                "NumDynamicSlots",
                "TotalCpus",
                "TotalGpus",
                "TotalMemory",
                "Cpus",
                "Memory",
            )
        )
        load = float(text(ad, "LoadAvg")) / cpus
        yield (
            f"{text(ad, 'Machine'):{width}} {_platform(ad):12} {slots:5} {cpus:4} {gpus or '':4} "
            f"{memory / 1024:8.2f} {free_cpus:6} {free_memory / 1024:7.2f} {load:7.2f}  "
            f"{'**' if slots else text(ad, 'State')[0] + 'i'}\n"
        )


def _platform(ad: Ad) -> str:
    return f"{text(ad, 'Arch')}/{text(ad, 'OpSys')}"


def _totals(ads: list[Ad]) -> Iterator[str]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for ad in ads:
        counts[_platform(ad)][text(ad, "State").replace("Drained", "Drain")] += 1
    counts["Total"] = sum(counts.values(), Counter())
    widths = {state: max(len(state), 6 if state == "Drain" else 0) for state in _STATES}
    yield f"\n{'':14} Total" + "".join(f" {state:>{widths[state]}}" for state in _STATES) + "\n"
    for platform, states in counts.items():
        cells = "".join(f" {states[state]:{widths[state]}}" for state in _STATES)
        yield f"\n{platform:>14} {states.total():5}{cells}\n"
