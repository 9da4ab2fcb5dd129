"""Jobs from `bpspool run` and `spooler.api`, which run under no other scheduler's conventions.

`run.py` submits an attached job: the waiting client starts the script itself, so that the script
has its terminal and descriptors (`dialects/attach.py`). The API's jobs are made by
`spooler/submission.py`. Both get the plain launch, and their job and task numbers.
"""

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.dialects.dialect import Dialect, LaunchContext
from spooler.dialects.launch import amend
from spooler.dialects.native.run import run
from spooler.model.conventions import Conventions


def adapt_launch(context: LaunchContext, launch: Launch) -> Launch:
    job, task = str(context.job.id).encode(), str(context.attempt.id.task).encode()

    def named(path: bytes) -> bytes:
        return path.replace(b"{job}", job).replace(b"{task}", task)

    stderr = launch.stderr and named(launch.stderr)
    launch = replace(launch, stdin=named(launch.stdin), stdout=named(launch.stdout), stderr=stderr)
    array = context.job.spec.array is not None
    return amend(launch, {b"BPSPOOL_JOB": job, b"BPSPOOL_TASK": task if array else None})


class NativeConventions(Conventions):
    keeps_attached_tmpdir = True  # On a laptop, what a script leaves in /tmp outlasts it.


DIALECT = Dialect(
    name="native",
    commands={"bpspool-run": run},
    adapt_launch=adapt_launch,
    conventions=NativeConventions(),
    checks_paths_when_attached=True,
)
