"""Which of the caller's variables a job or a step gets: --export."""

import os
import re

from spooler.dialects.call import Call
from spooler.dialects.submitter import login_variables, own_variables

# These describe the job or the step that the caller is in, here or in a real Slurm.
_OF_A_JOB = re.compile(
    rb"CUDA_VISIBLE_DEVICES|SLURMD_.*|PMI_(FD|RANK|SIZE)"
    rb"|SLURM_(JOB.*|STEP.*|ARRAY_.*|SUBMIT_.*|TASK.*|NTASKS.*|NPROCS"
    rb"|NNODES|NODE.*|PROCID|LOCALID|GTIDS|CPUS_.*|CPU_BIND.*|MEM_.*|GPUS.*|RESTART_COUNT"
    rb"|CLUSTER_NAME|DISTRIBUTION|LAUNCH_.*|SRUN_.*|TOPOLOGY_.*|PTY_.*|UMASK|PRIO_PROCESS"
    rb"|EXPORT_ENV|WORKING_CLUSTER|TRES_.*)"
)
NO_OPEN_MPI = (b"OMPI_MCA_pml", b"srun_cannot_start_Open_MPI_so_use_mpirun")
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def exports_all(export: str) -> bool:
    return any(item.upper() == "ALL" for item in _ITEM.findall(export or "ALL"))


def exported(
    export: str, theirs: dict[bytes, bytes], least: dict[bytes, bytes]
) -> dict[bytes, bytes]:
    """`least` is what remains with NONE."""
    variables = least | theirs if exports_all(export) else dict(least)
    for item in map(os.fsencode, _ITEM.findall(export)):
        name, equals, value = item.partition(b"=")
        if name and equals:
            variables[name] = value
        elif name in theirs:
            variables[name] = theirs[name]
    return variables


def of_new_job(call: Call, export: str = "") -> tuple[bytes, ...]:
    theirs = {
        name: value
        for name, value in own_variables(call).items()
        if not _OF_A_JOB.fullmatch(name) and (name, value) != NO_OPEN_MPI
    }
    variables = exported(export, theirs, login_variables(call))
    variables |= {b"SLURM_SUBMIT_DIR": call.directory, b"SLURM_SUBMIT_HOST": call.host.encode()}
    if not exports_all(export):
        variables[b"SLURM_EXPORT_ENV"] = os.fsencode(export)  # So its steps choose the same.
    return tuple(map(b"=".join, variables.items()))
