"""What another scheduler has given to an agent that runs as its job."""

import signal

from msgspec import Struct

# Slurm ends a job with TERM. Grid Engine warns with USR2 of a kill, with USR1 of a suspension or of
# a soft time limit, and with XCPU of other soft limits.
ENDING_SIGNALS = (
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),
)


class Allocation(Struct, frozen=True):
    slots: int
    memory: int = 0  # Bytes; 0 if the site sets none aside.
    gpus: tuple[str, ...] = ()  # Their names for CUDA.
