"""A `concurrent.futures` executor whose workers spread over a job's nodes. It is public.

    from spooler.futures import ProcessPoolExecutor

The standard pool forks its workers and shares semaphores with them, so they cannot leave its node.
Here each worker is an ordinary program (`pool_worker.py`) that is joined to the pool by two pipes.
Under `bpspool run` it moves like any other program, and elsewhere it simply runs on this machine.

`executor.py` has the queue, and a thread for each worker. `worker_process.py` is that thread's hold
on its worker, and `slots.py` says how many there may be. `spooler.joblib` builds on the executor.
"""

from spooler.futures.executor import ProcessPoolExecutor
from spooler.futures.slots import available_slots

__all__ = ["ProcessPoolExecutor", "available_slots"]
