"""The attributes that a submit file gives to a job's ad."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from spooler import classad
from spooler.classad import Expression
from spooler.dialects.condor import transfer, words
from spooler.dialects.condor.keywords import KNOWN
from spooler.dialects.condor.proc import UNIVERSES, Proc, blaming

Attributes = dict[str, object]
NOTIFICATIONS = ("never", "always", "complete", "error")

LISTED = frozenset({"cmd", "args", "arguments", "jobdescription", "jobprio"})

_ENVIRONMENT = ("environment", "env")
_EXPRESSIONS = {
    "OnExitHold": "on_exit_hold",
    "OnExitHoldReason": "on_exit_hold_reason",
    "OnExitHoldSubCode": "on_exit_hold_subcode",
    "PeriodicHold": "periodic_hold",
    "PeriodicHoldReason": "periodic_hold_reason",
    "PeriodicHoldSubCode": "periodic_hold_subcode",
    "PeriodicRelease": "periodic_release",
    "PeriodicRemove": "periodic_remove",
    "AllowedExecuteDuration": "allowed_execute_duration",
    "LeaveJobInQueue": "leave_in_queue",
    "DeferralTime": "deferral_time",
    "RequestGPUs": "request_gpus",
}
_TEXTS = {
    "AcctGroup": "accounting_group",
    "AcctGroupUser": "accounting_group_user",
    "ConcurrencyLimits": "concurrency_limits",
    "JobBatchName": "batch_name",
    "JobDescription": "description",
    "NotifyUser": "notify_user",
    "SubmitEventNotes": "submit_event_notes",
    "TransferInput": "transfer_input_files",
    "TransferOutput": "transfer_output_files",
    "TransferOutputRemaps": "transfer_output_remaps",
}


def requested(proc: Proc) -> Attributes:
    """Those that decide where, when and how often it runs, apart from the user's own."""
    machines = proc.integer("machine_count", 1) if proc.universe == "parallel" else 1
    found: Attributes = {
        "JobUniverse": UNIVERSES[proc.universe],
        "JobPrio": proc.integer("priority", -(2**31)) or 0,
        "NiceUser": proc.flag("nice_user") or None,
        "MinHosts": machines,
        "MaxHosts": machines,
        "RequestCpus": proc.expression("request_cpus") or 1,
        "RequestMemory": proc.size("request_memory", 2**20) or 0,
        "RequestDisk": proc.size("request_disk", 2**10) or 0,
        "Requirements": proc.expression("requirements") or True,
        "Rank": proc.expression("rank") or 0.0,
        **{name: proc.expression(command) for name, command in _EXPRESSIONS.items()},
        **_retries(proc),
    }
    for command in resource_commands(proc):
        found[f"Request{command[8:]}"] = proc.expression(command)
    return {name: value for name, value in found.items() if value is not None}


def resource_commands(proc: Proc) -> list[str]:
    """Such as request_licenses."""
    return [n for n in proc.macros.defined if n.startswith("request_") and n not in KNOWN]


def custom_commands(proc: Proc) -> list[str]:
    return [name for name in proc.macros.defined if name.startswith("my.")]


def custom(proc: Proc, commands: list[str]) -> dict[str, Expression]:
    found = {proc.description.spellings[name]: proc.expression(name) for name in commands}
    return {name: value for name, value in found.items() if value is not None}


def listed(proc: Proc) -> Attributes:
    """Those of `LISTED` that it has, which are enough for its line in a listing."""
    arguments = proc.text("arguments")
    with blaming("arguments"):
        old = arguments and not words.is_new(arguments)
        joined = " ".join(proc.arguments) if old else words.join(proc.arguments)
    found: Attributes = {
        "Cmd": proc.executable,
        "Args" if old else "Arguments": joined,
    }
    if described := proc.text("description").strip('"'):
        found["JobDescription"] = described
    return found | {"JobPrio": proc.integer("priority", -(2**31)) or 0}


def everything(proc: Proc) -> Attributes:
    found: Attributes = {
        **{k: v for k, v in listed(proc).items() if k in ("Cmd", "Args", "Arguments")},
        "Environment": words.join([f"{name}={text}" for name, text in proc.environment.items()]),
        "Iwd": proc.directory,
        "In": proc.text("input") or os.devnull,
        "Out": proc.text("output") or os.devnull,
        "Err": proc.text("error") or os.devnull,
        "UserLog": proc.path("log") or None,
        "DAGManNodesLog": proc.path("dagman_log") or None,
        "JobNotification": NOTIFICATIONS.index(proc.choice("notification", *NOTIFICATIONS)),
        "JobSubmitFile": proc.description.source,
        "ShouldTransferFiles": transfer.mode(proc).upper(),
        "WhenToTransferOutput": transfer.when_to_transfer(proc).upper(),
        **{name: proc.text(command).strip('"') or None for name, command in _TEXTS.items()},
    }
    given = {name: value for name, value in found.items() if value is not None}
    return given | requested(proc) | custom(proc, custom_commands(proc))


def public(proc: Proc, read: Callable[[Proc], Attributes] = everything) -> Attributes:
    """For anyone but the owner: no variable's value, even where a macro has copied it."""
    names = proc.description.environment
    stand_ins = replace(proc.description, environment=dict.fromkeys(names, "UNDEFINED"))
    blind = Proc(stand_ins, proc.cluster, proc.number)
    blind.macros.own = {**blind.macros.own, **dict.fromkeys(_ENVIRONMENT, "")}
    found = {k: v for k, v in read(blind).items() if k.lower() not in _ENVIRONMENT}
    proc.macros.used |= blind.macros.used
    if "-insert_env" in str(found.get("Arguments")):  # An earlier release put a DAG's there.
        del found["Arguments"]
    return found


def _retries(proc: Proc) -> Attributes:
    most, success = proc.integer("max_retries"), proc.integer("success_exit_code", -255)
    until, remove = proc.expression("retry_until"), proc.expression("on_exit_remove")
    if most is None and success is None and until is None:
        return {"OnExitRemove": remove}
    ends = ["NumJobCompletions > JobMaxRetries"]
    ends.append(f"ExitCode =?= {'0' if success is None else 'JobSuccessExitCode'}")
    if until is not None:
        is_status = type(classad.evaluate(until, classad.Ad())) is int
        ends.append(f"ExitCode =?= {until}" if is_status else f"({until})")
    if remove is not None:
        ends.append(f"({remove})")
    return {
        "JobMaxRetries": 2 if most is None else most,
        "JobSuccessExitCode": success,
        "OnExitRemove": classad.parse(" || ".join(ends)),
    }
