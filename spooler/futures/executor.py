"""The queue of calls, and the threads that hand them to workers.

A call goes only to a worker that has started, since the others may wait long for a slot. A worker
that has nothing to do ends, so that its slot goes back, and another starts when work comes.
"""

import atexit
import resource
import signal
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, ParamSpec, TypeVar

from spooler.futures.pickling import pickled
from spooler.futures.slots import available_slots
from spooler.futures.worker_process import WorkerProcess

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

IDLE_SECONDS = 10
SPARE_DESCRIPTORS = 128
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)

_pools: "weakref.WeakSet[ProcessPoolExecutor]" = weakref.WeakSet()


class ProcessPoolExecutor(Executor):
    """Like the standard one. Functions and values go by cloudpickle, so lambdas work too."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        threads_per_worker: int = 1,
    ) -> None:
        """`mp_context` changes nothing: every worker is a fresh interpreter."""
        counts = {"max_workers": max_workers, "max_tasks_per_child": max_tasks_per_child}
        for name, count in (counts | {"threads_per_worker": threads_per_worker}).items():
            if count is not None and count < 1:
                raise ValueError(f"{name} is {count}; give 1 or more")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer is not callable; give a function")
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        room = max(1, (descriptors - SPARE_DESCRIPTORS) // 2)
        self._max_workers = min(max_workers or available_slots(), room)
        self._max_tasks = max_tasks_per_child
        self._variables = dict.fromkeys(THREAD_VARIABLES, str(threads_per_worker))
        self._pickled = partial(pickled, shares_globals=initializer is not None)
        self._first_call = self._pickled((_initialize, (initializer, tuple(initargs)), {}))
        self._launching = threading.Lock()  # A launch takes a few descriptors more.
        self._changed = threading.Condition()  # Guards all that follows.
        self._queue: deque[tuple[Future[Any], _Call]] = deque()
        self._threads: set[threading.Thread] = set()
        self._workers: dict[WorkerProcess, bool] = {}  # Whether each has started.
        self._hands = self._busy = 0  # The threads that will take calls, and those that have one.
        self._closed = False
        self._broken: BaseException | None = None
        _pools.add(self)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        future: Future[_T] = Future()
        with self._changed:
            if self._broken:
                raise _no_workers(self._broken)
            if self._closed:
                raise RuntimeError("the pool has been shut down; make a new one")
            self._queue.append((future, (fn, args, kwargs)))
            self._changed.notify()
            if self._hands < min(self._max_workers, self._busy + len(self._queue)):
                thread = threading.Thread(target=self._employ, name="bpspool worker", daemon=True)
                thread.start()
                self._threads.add(thread)
                self._hands += 1
        return future

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[_T]:
        if chunksize < 1:
            raise ValueError(f"chunksize is {chunksize}; give 1 or more")
        rows = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(rows, chunksize)), [])
        return chain.from_iterable(super().map(partial(_apply, fn), chunks, timeout=timeout))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._closed = True
            dropped = self._drain() if cancel_futures else []
            self._end_if_done()
            threads = self._threads - {threading.current_thread()}
        for future in dropped:
            future.cancel()
            future.set_running_or_notify_cancel()
        for thread in threads if wait else ():
            thread.join()

    def kill_workers(self) -> None:
        """Shuts the pool down at once. The calls that are running raise BrokenProcessPool."""
        self.shutdown(wait=False, cancel_futures=True)
        with self._changed:
            for worker in self._workers:
                worker.kill()

    def _drain(self) -> list[Future[Any]]:
        futures = [future for future, _ in self._queue]
        self._queue.clear()
        return futures

    def _end_if_done(self) -> None:
        if self._closed and not self._queue:
            self._changed.notify_all()
            for worker in [worker for worker, started in self._workers.items() if not started]:
                worker.terminate()

    def _employ(self) -> None:
        try:
            while self._use_a_worker():
                pass
        except BaseException as error:
            self._fail_queue(error)
        finally:
            with self._changed:
                self._threads.remove(threading.current_thread())

    def _use_a_worker(self) -> bool:
        """Returns whether another is to take its place. Raises if it could not start."""
        with self._launching:
            with self._changed:
                if not self._queue:
                    self._hands -= 1
                    return False
            worker = WorkerProcess(self._variables)
        try:
            with self._changed:
                self._workers[worker] = False
                self._end_if_done()
            worker.call(self._first_call)
            with self._changed:
                self._workers[worker] = True
            self._feed(worker)
            if worker.status == -signal.SIGINT:
                raise BrokenProcessPool("the workers were interrupted")
        finally:
            worker.dismiss()
            with self._changed:
                del self._workers[worker]
        return True

    def _feed(self, worker: WorkerProcess) -> None:
        done = 0
        while done != self._max_tasks:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed, IDLE_SECONDS)
                if not self._queue or worker.status is not None:
                    return
                future, call = self._queue.popleft()
                self._busy += 1
                self._end_if_done()
            self._run(worker, future, call)
            del future, call  # An idle thread must not keep them alive.
            done += 1

    def _run(self, worker: WorkerProcess, future: Future[Any], call: _Call) -> None:
        settle: Callable[[], object] = bool
        try:
            if future.set_running_or_notify_cancel():
                settle = partial(future.set_result, worker.call(self._pickled(call)))
        except BaseException as error:
            settle = partial(future.set_exception, error)
        with self._changed:
            self._busy -= 1
        settle()

    def _fail_queue(self, error: BaseException) -> None:
        """What keeps one worker from starting would keep the next one too."""
        with self._changed:
            self._hands -= 1
            self._broken = self._broken if self._closed else error
            self._closed = True
            futures = self._drain()
            self._end_if_done()
        for future in futures:
            if future.set_running_or_notify_cancel():
                future.set_exception(_no_workers(error))


def _no_workers(cause: BaseException) -> BrokenProcessPool:
    error = BrokenProcessPool(f"the pool has no workers: {cause}")
    error.__cause__ = cause
    return error


def _initialize(initializer: Callable[..., object] | None, arguments: tuple[Any, ...]) -> None:
    if initializer:
        initializer(*arguments)


def _apply(function: Callable[..., _T], rows: list[tuple[Any, ...]]) -> list[_T]:
    return [function(*row) for row in rows]


@atexit.register
def _finish_all() -> None:
    for pool in list(_pools):
        with suppress(KeyboardInterrupt):
            pool.shutdown()
