"""A line of the accounts, as `qacct -j` prints it."""

import signal
import time

from spooler.dialects.gridengine.job_rows import DEPARTMENT
from spooler.dialects.gridengine.readings import size
from spooler.model.attempt import Disposition, Failure, Record

_RULE = "=" * 62
_RESCHEDULED = 25, "rescheduling"
_VANISHED = 100, "assumedly after job"
_OVER_LIMIT = 37, "qmaster enforced h_rt, h_cpu, or h_vmem limit"
_NO_FILE = 26, "opening input/output file"
_FAILURES = {
    Failure.CANCELLED: _VANISHED,
    Failure.TIMEOUT: _OVER_LIMIT,
    Failure.MEMORY: _OVER_LIMIT,
    Failure.NODE_LOST: (22, "execd doesn't know this job"),
    Failure.PREEMPTED: _RESCHEDULED,
    Failure.REQUEUED: _RESCHEDULED,
    Failure.HELD: _RESCHEDULED,
    Failure.ERROR: (30, "application error returned"),
    Failure.DIRECTORY: (28, "changing into working directory"),
    Failure.INPUT: _NO_FILE,
    Failure.OUTPUT: _NO_FILE,
    Failure.PROGRAM: (27, "searching requested shell"),
    Failure.HOST: (1, "assumedly before job"),
    Failure.PROLOG: (8, "in prolog"),
    Failure.PE_START: (10, "in pestart"),
    Failure.PE_STOP: (13, "in pestop"),
    Failure.EPILOG: (15, "in epilog"),
}
_NEVER_RAN = (Failure.DIRECTORY, Failure.INPUT, Failure.OUTPUT)
_UNMEASURED_SIZES = ("ixrss", "ismrss", "idrss", "isrss")
_UNMEASURED_COUNTS = (
    *("minflt", "majflt", "nswap", "inblock", "oublock"),
    *("msgsnd", "msgrcv", "nsignals", "nvcsw", "nivcsw"),
)


def record_text(record: Record, task: str) -> str:
    grant, usage = record.grant, record.usage
    cpu = usage.user_seconds + usage.system_seconds
    ran = record.started and record.failure not in _NEVER_RAN
    fields = {
        "qname": _padded(grant and grant.queue),
        "hostname": _padded(grant and grant.shares and grant.shares[0].node),
        "group": _padded(record.group),
        "owner": _padded(record.owner),
        "project": _padded(record.project),
        "department": _padded(DEPARTMENT),
        "jobname": _padded(record.name),
        "jobnumber": _padded(record.job),
        "taskid": _padded(task) if record.is_array else "undefined",
        "account": _padded(record.account or "sge"),
        "priority": _padded(str(record.priority)),
        "qsub_time": time.ctime(record.submitted),
        "start_time": time.ctime(record.started) if ran else "-/-",
        "end_time": time.ctime(record.ended) if ran else "-/-",
        "granted_pe": _padded(grant and grant.environment),
        "slots": _padded(str(grant.slots if grant else 0)),
        "failed": _failed(record),
        "exit_status": _exit_status(record),
        "ru_wallclock": f"{record.ended - record.started if ran else 0:.0f}s",
        "ru_utime": f"{usage.user_seconds:.3f}s",
        "ru_stime": f"{usage.system_seconds:.3f}s",
        "ru_maxrss": _size(usage.peak_memory),
        **{f"ru_{name}": _size(0) for name in _UNMEASURED_SIZES},
        **{f"ru_{name}": _padded("0") for name in _UNMEASURED_COUNTS},
        "cpu": f"{cpu:.3f}s",
        "mem": f"{_size(usage.peak_memory * cpu)}s",
        "io": _size(0),
        "iow": "0.000s",
        "maxvmem": _size(usage.peak_memory),
        "arid": "undefined",
        "ar_sub_time": "undefined",
        "category": _category(record),
    }
    return f"{_RULE}\n" + "".join(f"{name:13}{value}\n" for name, value in fields.items())


def _failed(record: Record) -> str:
    if record.failure is Failure.NODE_LOST and record.disposition is Disposition.RUN_AGAIN:
        code, words = _RESCHEDULED
    elif record.failure:
        code, words = _FAILURES[record.failure]
    elif record.ending and record.ending.signal:
        code, words = _VANISHED
    else:
        return "0    "
    return f"{code:<3} : {words}"


def _exit_status(record: Record) -> str:
    """Many clients read nothing else, so work that was cut off for good never has 0."""
    if record.failure is Failure.REQUEUED and record.ending and record.ending.signal:
        return _padded("0")
    cut_off = record.failure in (Failure.CANCELLED, Failure.NODE_LOST) and not record.status
    status = 128 + signal.SIGKILL if cut_off else record.status
    killed = 128 < status < 128 + signal.NSIG
    return _padded(str(status)) + (f" ({signal.strsignal(status - 128)})" if killed else "")


def _category(record: Record) -> str:
    if not (grant := record.grant):
        return "NONE"
    limits = {"h_rt": grant.run_time, "s_rt": grant.warning_time, **dict(grant.consumables)}
    options = {
        "-l": ",".join(f"{name}={amount:.0f}" for name, amount in limits.items() if amount),
        "-pe": grant.environment and f"{grant.environment} {grant.slots}",
        "-P": record.project,
    }
    return " ".join(f"{option} {value}" for option, value in options.items() if value) or "NONE"


def _padded(value: object) -> str:
    return f"{value or 'NONE':<20}"


def _size(amount: float) -> str:
    return f"{size(amount, 3)}B"
