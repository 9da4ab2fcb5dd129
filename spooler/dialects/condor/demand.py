"""Turns what a proc requests into the model's needs and job rules."""

import signal
import time
from typing import NamedTuple

from msgspec.structs import replace

from spooler import classad
from spooler.classad import Ad, Expression
from spooler.dialects.condor import attributes, past_runs, transfer, words
from spooler.dialects.condor.proc import BadCommand, Proc
from spooler.model.job_rules import HoldRule, JobRules
from spooler.model.needs import Needs

GRACE = 30
MEMORY_STEP = 128  # HTCondor rounds a request up to these many MB.
NICE_PRIORITY = -1_000_000
_DECIDING = ("req", "rank", "onexit", "periodic", "jobprio", "allowed", "deferral")


class Demand(NamedTuple):
    needs: Needs
    priority: int
    held: bool
    staged: bool
    logged: bool
    not_before: int
    job_rules: JobRules


def demand_of(
    proc: Proc,
    constant: dict[str, Expression],
    varying: list[str],
    past: dict[str, object] | None = None,
) -> Demand:
    """`constant` has the user's attributes that are the same in every proc of the statement.

    The `varying` ones are expanded only if an expression reads them, so that procs which merely
    carry a label still wait as one shape.
    """
    asked = Ad({**attributes.requested(proc), **constant})
    while wanted := [name for name in varying if name[3:] in _read_by(asked) | set(asked.names)]:
        varying = [name for name in varying if name not in wanted]
        asked = Ad({**asked, **attributes.custom(proc, wanted)})
    read = _read_by(asked)
    if "procid" in read:
        proc.macros.used.add("procid")
    if _grows(asked):
        read.add("requestmemory")  # It is worked out again after each run.
    ad = Ad({**asked, "ProcId": proc.number, "QDate": int(time.time())})
    kept = [name for name in ad if name.lower() in read or name in constant]
    ad = Ad({**ad, **(past or past_runs.NONE)})
    needs = _needs(proc, ad, tuple((name, classad.unparse(ad[name])) for name in kept))
    return Demand(
        needs=needs,
        priority=_amount(ad, "JobPrio", "priority", -(2**31)) + NICE_PRIORITY * ("NiceUser" in ad),
        held=proc.flag("hold"),
        staged=transfer.has_sandbox(proc),
        logged=bool(proc.spelling("log") or proc.spelling("dagman_log")),
        not_before=_amount(ad, "DeferralTime", "deferral_time"),
        job_rules=_job_rules(proc, ad),
    )


def _read_by(ad: Ad, roots: tuple[str, ...] = _DECIDING) -> set[str]:
    """What the attributes whose names start with `roots` read, directly or through others."""
    pending, read = [name for name in ad.names if name.startswith(roots)], set[str]()
    while pending:
        if isinstance(value := ad.get(pending.pop()), Expression):
            fresh = classad.references(value) - read
            read |= fresh
            pending += fresh
    return read


def _grows(ad: Ad) -> bool:
    return bool(_read_by(ad, ("requestmemory",)) & past_runs.NAMES)


def _needs(proc: Proc, ad: Ad, kept: tuple[tuple[str, str], ...]) -> Needs:
    run_time = _amount(ad, "AllowedExecuteDuration", "allowed_execute_duration")
    if not proc.takes_slots:
        waits = proc.is_dagman
        return Needs(
            min_slots=0,
            max_slots=0,
            attributes=kept,
            run_time=run_time,
            consumables=() if waits else _consumables(proc, ad),
            local=not waits,
        )
    if "MinHosts" not in ad:
        raise BadCommand("universe", "a parallel job needs a line machine_count = N")
    cpus = _amount(ad, "RequestCpus", "request_cpus") or 1
    slots = cpus * _amount(ad, "MinHosts", "machine_count", 1)
    requirements, rank = _text(ad, "Requirements"), _text(ad, "Rank")
    needs = Needs(
        min_slots=slots,
        max_slots=slots,
        per_node=cpus if cpus > 1 else 0,
        gpus=_amount(ad, "RequestGPUs", "request_gpus"),
        consumables=_consumables(proc, ad),
        run_time=run_time,
        requirements="" if requirements == "true" else requirements,
        rank="" if rank == "0.0" else rank,
        attributes=kept,
    )
    return with_memory(needs, ad)


def with_memory(needs: Needs, ad: Ad) -> Needs:
    """The ad's RequestMemory is set aside. Rounded up it is the limit, unless it is to grow."""
    megabytes, cpus = _amount(ad, "RequestMemory", "request_memory"), needs.per_node or 1
    limit = 0 if _grows(ad) else -(-megabytes // MEMORY_STEP) * MEMORY_STEP
    # Rounded down, or a request for all of a node's memory would not fit there.
    return replace(needs, memory=megabytes * 2**20 // cpus, memory_limit=-(-limit * 2**20 // cpus))


def _consumables(proc: Proc, ad: Ad) -> tuple[tuple[str, int], ...]:
    amounts = {
        command[8:]: _amount(ad, f"Request{command[8:]}", command)
        for command in attributes.resource_commands(proc)
    }
    for limit in words.listed(proc.text("concurrency_limits")):
        name, _, count = limit.lower().partition(":")
        if count and not (count.isdecimal() and len(count) < 10):
            raise BadCommand("concurrency_limits", f'"{limit}" will not do; write NAME or NAME:N')
        amounts[name] = int(count or 1)
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount))


def _job_rules(proc: Proc, ad: Ad) -> JobRules:
    stop = proc.signal("kill_sig", signal.SIGTERM.value)
    grace = proc.integer("job_max_vacate_time")
    return JobRules(
        grace=GRACE if grace is None else grace,
        cancel_signal=proc.signal("remove_kill_sig", stop),
        hold_signal=proc.signal("hold_kill_sig", stop),
        success_status=_amount(ad, "JobSuccessExitCode", "success_exit_code", -255) % 256,
        end_on_exit=_text(ad, "OnExitRemove"),
        hold_on_exit=_hold_rule(ad, "OnExitHold"),
        hold=_hold_rule(ad, "PeriodicHold"),
        release_when=_text(ad, "PeriodicRelease"),
        cancel_when=_text(ad, "PeriodicRemove"),
    )


def _hold_rule(ad: Ad, name: str) -> HoldRule:
    return HoldRule(*(_text(ad, name + part) for part in ("", "Reason", "SubCode")))


def _text(ad: Ad, name: str) -> str:
    return classad.unparse(ad[name]) if name in ad else ""


def _amount(ad: Ad, name: str, command: str, least: int = 0) -> int:
    if name not in ad or _text(ad, name) == "undefined":
        return 0
    value = classad.evaluate(classad.parse(name), ad, now=time.time())
    if not isinstance(value, int | float) or not least <= value < 2**40:
        problem = f"{_text(ad, name)[:60]} comes to {classad.unparse(value)[:30]}"
        raise BadCommand(command, f"{problem}; write a number, or make it from the job's own ad")
    return -int(-value // 1)
