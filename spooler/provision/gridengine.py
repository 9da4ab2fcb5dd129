"""Grid Engine as a source of pilots."""

import re
import resource
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from math import inf
from xml.etree.ElementTree import Element, ParseError, fromstring

from nodeagent.protocol.allocation import Allocation
from spooler.dialects import durations
from spooler.model.pilot import Bounds, SiteJob
from spooler.model.refusal import Refusal
from spooler.provision.site_scheduler import (
    CommandRunner,
    Option,
    SiteError,
    SiteScheduler,
    devices,
    mentions_gpus,
    one_line,
)

_REFUSED = {
    **dict.fromkeys(("-t", "-tc"), "allow more pilots with --max-pilots"),
    **dict.fromkeys(("-b y", "-b yes", "-sync y", "-sync yes", "-r y", "-r yes"), "leave it out"),
    **dict.fromkeys(("-verify", "-w v", "-w p", "-help"), "give that to qsub itself"),
}
_VALUES = {  # Other options take one.
    **dict.fromkeys(("-clear", "-cwd", "-h", "-hard", "-help", "-notify", "-soft"), 0),
    **dict.fromkeys(("-terse", "-V", "-verify"), 0),
    "-pe": 2,
}
_DEFAULTS = (("-j", "y"), ("-S", "/bin/sh"), ("-r", "n"), ("-b", "n"), ("-notify",), ("-terse",))
_BINDING_KINDS = ("env", "pe", "set")
_MEMORY = ("h_vmem", "s_vmem", "h_rss", "m_mem_free", "mem_free", "virtual_free")  # For each slot.
_TIME_LIMITS = ("h_rt", "s_rt")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d*)?)([kmgtKMGT]?)", re.ASCII)
_REMARK = re.compile(r"^(?:error reason +\d+|scheduling info):(.*(?:\n[ \t].*)*)", re.MULTILINE)


def _split(words: Sequence[str]) -> Iterator[Option]:
    rest = list(words)
    while rest:
        name = rest.pop(0)
        count = _VALUES.get(name, 1) if name.startswith("-") else 0
        count += name == "-binding" and bool(rest) and rest[0] in _BINDING_KINDS
        if len(rest) < count:
            raise Refusal(f"{name} lacks a value, or is no option; see `man qsub`")
        yield name, tuple(rest[:count])
        del rest[:count]


def _hard_resources(options: Sequence[Option]) -> dict[str, str]:
    found, hard = dict[str, str](), True
    for name, values in options:
        hard = {"-hard": True, "-soft": False}.get(name, hard)
        if name == "-l" and hard:
            found |= dict(entry.partition("=")[::2] for entry in re.split("[, ]", values[0]))
    return found


def _memory_a_slot(options: Sequence[Option]) -> int:
    resources = _hard_resources(options)
    return min(filter(None, (_bytes(resources.get(name, "")) for name in _MEMORY)), default=0)


def _bounds(options: Sequence[Option]) -> Bounds:
    given, resources = dict(options), _hard_resources(options)
    most = given.get("-pe", ("", "" if "-@" in given else "1"))[1].rpartition("-")[2]
    slots = int(most) if most.isdecimal() else 0
    return Bounds(
        slots or None,
        slots * _memory_a_slot(options) or None,
        None if mentions_gpus(options) or "-@" in given else 0,
        min(_seconds(resources.get(name, "")) for name in _TIME_LIMITS),
    )


def _submission(name: str, log: str, options: Sequence[str]) -> list[str]:
    given = dict(_split(options))  # qsub complains of an option that comes twice.
    ours = [("-N", name), ("-o", log), *_DEFAULTS]
    return [*options, *(word for option in ours if option[0] not in given for word in option)]


def _list_jobs(run: CommandRunner, user: str, is_ours: Callable[[str, str], bool]) -> list[SiteJob]:
    """Few sites let their nodes run qstat, so a pilot's time is worked out here."""
    jobs = [
        job
        for job in _xml(run("qstat", "-xml", "-r", "-s", "a", "-u", user)).iter("job_list")
        if is_ours(job.findtext("JB_job_number", ""), job.findtext("JB_name", ""))
    ]
    limits = _queue_limits(run, {job.findtext("queue_name", "") for job in jobs} - {""})
    found, explained = [], False
    for job in jobs:
        number, state = job.findtext("JB_job_number", ""), job.findtext("state", "")
        queue, running, stuck = job.findtext("queue_name", ""), "q" not in state, "E" in state
        remark = f"state {state}"
        if stuck or not (running or explained):  # The others wait for the same reason.
            remark += _explanation(run, number)
            explained |= not stuck
        limit = min(limits.get(queue, inf), _least_time(job, "hard_request"))
        name, host = job.findtext("JB_name", ""), queue.partition("@")[2]
        found.append(
            SiteJob(number, name, running, False, stuck, limit, limit - _age(job), host, remark)
        )
    return found


def _queue_limits(run: CommandRunner, queues: set[str]) -> dict[str, float]:
    if not queues:
        return {}
    asked = ("-F", ",".join(_TIME_LIMITS), "-s", "z", "-q", ",".join(sorted(queues)))
    return {
        queue.findtext("name", ""): _least_time(queue, "resource")
        for queue in _xml(run("qstat", "-xml", *asked)).iter("Queue-List")
    }


def _age(job: Element) -> float:
    try:
        started = datetime.fromisoformat(job.findtext("JAT_start_time", "")).timestamp()
    except ValueError:
        return 0
    return max(0, time.time() - started)


def _least_time(parent: Element, tag: str) -> float:
    limits = (each for each in parent.iter(tag) if each.get("name") in _TIME_LIMITS)
    return min((_seconds(each.text or "") for each in limits), default=inf)


def _explanation(run: CommandRunner, job: str) -> str:
    with suppress(SiteError):  # It may have ended meanwhile.
        if found := _REMARK.search(run("qstat", "-j", job)):
            return f" ({one_line(found[1].encode())})"
    return ""


def _xml(text: str) -> Element:
    try:
        return fromstring(re.sub(r"[\0-\x08\x0b-\x1f]", "?", text))
    except ParseError:
        raise SiteError(f"qstat -xml gave no XML: {one_line(text.encode())}") from None


def _allocation(variables: Mapping[str, str], options: Sequence[Option]) -> Allocation:
    if (hosts := variables.get("NHOSTS", "1")) != "1":
        raise Refusal(
            f"-pe {variables.get('PE', '')} spread the pilot over {hosts} hosts, and a pilot is "
            "one node; choose a parallel environment whose allocation_rule is $pe_slots"
        )
    slots = int(variables.get("NSLOTS", 1))
    limits = [resource.getrlimit(each)[1] for each in (resource.RLIMIT_AS, resource.RLIMIT_RSS)]
    memory = min((n for n in (slots * _memory_a_slot(options), *limits) if n > 0), default=0)
    gpus = variables.get("CUDA_VISIBLE_DEVICES") or variables.get("SGE_HGR_gpu", "")
    return Allocation(slots, memory, devices(gpus.replace("gpu", "")))


def _seconds(text: str) -> float:
    """Infinite for anything but a time."""
    seconds = durations.read_duration(text, durations.GRID_ENGINE)
    return inf if seconds is None else seconds


def _bytes(text: str) -> int:
    if not (found := _SIZE.fullmatch(text)):
        return 0
    base = 1000 if found[2].islower() else 1024
    return int(float(found[1]) * base ** " KMGT".index(found[2].upper() or " "))


GRID_ENGINE = SiteScheduler(
    title="Grid Engine",
    submit="qsub",
    query="qstat",
    cancel="qdel",
    refused=_REFUSED,
    trial=("-w", "v"),
    foreign=r"JOB_.*|NSLOTS|NHOSTS|PE|PE_HOSTFILE|SGE_(TASK|HGR|O|JOB)_.*",
    split=_split,
    bounds=_bounds,
    submission=_submission,
    site_jobs=_list_jobs,
    allocation=_allocation,
)
