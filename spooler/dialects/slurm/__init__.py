"""The commands of Slurm, and the conventions that their jobs run under.

A job's options are gathered into a `Request`, which is stored with it, and from which its spec is
made. Queues are partitions, and a slot is a CPU. A job's number is the same in every dialect; the
tasks of an array also have one each, just below the array's own.

A step is a `JobStep` in its job's attempt. srun chooses its CPUs here, and then its client runs
nodeagent/native/srun/, which starts a ghost for each task and serves MPI's ranks.

These commands would hide a real Slurm's. So only `bpspool link --dialect slurm` gives them, and
only the jobs that came through them have them.

Read it in this order:

1. Submitting: `sbatch.py`, `words.py`, `options.py`, `request.py`, `submission.py`, `needs.py`,
   `dependencies.py`, `environment.py` and `launch.py`.
2. Listing: `ids.py`, `entries.py`, `selection.py`, `formats.py`, and then `squeue.py`, `sacct.py`
   and `sinfo.py` with their tables.
3. Changing: `scancel.py` and `scontrol.py`.
4. Steps: `srun.py`, `allocation.py`, `step_layout.py` and `step_command.py`.
"""

from spooler.dialects.dialect import Dialect
from spooler.dialects.slurm import (
    allocation,
    launch,
    request,
    sacct,
    sbatch,
    scancel,
    scontrol,
    sinfo,
    squeue,
    srun,
    step_command,
)
from spooler.dialects.slurm.errors import reporting
from spooler.model.attempt import Attempt, Record
from spooler.model.conventions import Conventions
from spooler.model.job import Job

_COMMANDS = (
    allocation.salloc,
    sacct.sacct,
    sbatch.sbatch,
    scancel.scancel,
    scontrol.scontrol,
    sinfo.sinfo,
    squeue.squeue,
    srun.srun,
)


class SlurmConventions(Conventions):
    def memory_request(self, job: Job, attempt: Attempt, megabytes_a_slot: int) -> str:
        return f"--mem-per-cpu={megabytes_a_slot}M"

    def logs(self, record: Record | None) -> bool:
        return launch.has_last_words(record)


DIALECT = Dialect(
    name="slurm",
    commands={command.__name__: reporting(command) for command in _COMMANDS},
    job_commands={"bpspool-step-signals": srun.step_signals},
    links=(step_command.SIGNALS_LINK,),
    adapt_launch=launch.adapt_launch,
    log=launch.last_words,
    conventions=SlurmConventions(),
    lasting_request=request.lasting,
    request_has_dependencies=True,
    clear_error_command="scontrol release",
)
