"""Importing this makes joblib, and so scikit-learn, spread its work over a job's nodes.

    import spooler.joblib

It registers the backend "bpspool" and makes it the default. `n_jobs=-1` then means all the slots
that the job can get. Code that asks for threads, or names another backend, still gets that.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from spooler.futures import ProcessPoolExecutor, available_slots
from spooler.futures.mapped_arrays import SharingCall

__all__: list[str] = []

# By workers and threads. Successive loops share one, since a worker's imports take seconds.
_spare_pools: dict[tuple[int, int], ProcessPoolExecutor] = {}


class ClusterBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    _pool: ProcessPoolExecutor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs is 0; give the number of workers, or -1 for all slots")
        if n_jobs is None:
            return 1
        return n_jobs if n_jobs > 0 else max(1, available_slots() + 1 + n_jobs)

    def configure(self, n_jobs: int | None = 1, parallel: object = None, **_: object) -> int:
        """With one worker, joblib makes the calls itself."""
        self.parallel = parallel
        self._size = self.effective_n_jobs(n_jobs), self.inner_max_num_threads or 1
        return self._size[0]

    def submit(
        self, func: Callable[[], Any], callback: Callable[[Future[Any]], object] | None = None
    ) -> Future[Any]:
        if self._pool is None:
            workers, threads = self._size
            spare = _spare_pools.pop(self._size, None)
            self._pool = spare or ProcessPoolExecutor(workers, threads_per_worker=threads)
        future = self._pool.submit(SharingCall(func))
        if callback:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # Its name before joblib 1.5.

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def terminate(self) -> None:
        pool, self._pool = self._pool, None
        if pool and _spare_pools.setdefault(self._size, pool) is not pool:
            pool.shutdown(wait=False)
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.kill_workers()


register_parallel_backend("bpspool", ClusterBackend, make_default=True)
