"""Jobs from `bpspool run` and `spooler.api`, which run under no other scheduler's conventions."""

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.dialects.dialect import Dialect, Setting
from spooler.dialects.launch import amend
from spooler.dialects.native.run import run


def dress(setting: Setting, launch: Launch) -> Launch:
    job, task = str(setting.job.id).encode(), str(setting.attempt.id.task).encode()

    def named(path: bytes) -> bytes:
        return path.replace(b"{job}", job).replace(b"{task}", task)

    stderr = launch.stderr and named(launch.stderr)
    launch = replace(launch, stdin=named(launch.stdin), stdout=named(launch.stdout), stderr=stderr)
    array = setting.job.spec.array is not None
    return amend(launch, {b"BPSPOOL_JOB": job, b"BPSPOOL_TASK": task if array else None})


DIALECT = Dialect("native", commands={"bpspool-run": run}, dress=dress)
