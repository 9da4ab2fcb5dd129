"""The pool's end of one worker."""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any

from spooler.futures import pool_worker


class WorkerTraceback(Exception):
    """The cause of an exception that was raised in a worker. Its text is the traceback there."""


class WorkerProcess:
    def __init__(self, variables: Mapping[str, str]) -> None:
        reads, calls = os.pipe()
        outcomes, writes = os.pipe()
        self._calls, self._outcomes = open(calls, "wb"), open(outcomes, "rb")  # noqa: SIM115
        self._greeting = pickle.dumps((sys.path, sys.argv))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", pool_worker.__file__, str(reads), str(writes)],
                stdin=subprocess.DEVNULL,
                pass_fds=(reads, writes),
                env={**os.environ, **variables},
            )
        finally:
            os.close(reads)
            os.close(writes)

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def call(self, pickled: bytes) -> Any:
        """Returns or raises what the call did. The first waits until the worker has a slot."""
        try:
            if self._greeting:
                pool_worker.send(self._calls, self._greeting)
                self._greeting = b""
            pool_worker.send(self._calls, pickled)
            outcome = pool_worker.receive(self._outcomes)
        except (EOFError, BrokenPipeError):
            status = self.dismiss()
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise BrokenProcessPool(f"a worker {how}; `bpspool trace` shows where it ran") from None
        value, traceback = pickle.loads(outcome)
        if not traceback:
            return value
        try:
            error = pickle.loads(value)
        except Exception:
            error = RuntimeError(traceback.splitlines()[-1])
        raise error from WorkerTraceback(f"\n{traceback}")

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()

    def dismiss(self) -> int:
        with suppress(BrokenPipeError):
            self._calls.close()
        self._outcomes.close()
        return self._process.wait()
