"""Turns a call into bytes for a worker.

cloudpickle sends a function of the main script with a copy of the globals that it uses. What an
initializer stores in such a copy, no later call would see. So a pool with an initializer gives all
those functions one dictionary in each worker, as a forked worker has.
"""

import io
import sys
from importlib import import_module
from typing import Any

import cloudpickle


class _WorkerModule:
    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, ("__main__",)


class _WorkerGlobals(dict[str, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_WorkerModule(), "script_globals")


def pickled(call: object, shares_globals: bool) -> bytes:
    file = io.BytesIO()
    pickler = cloudpickle.Pickler(file)
    if shares_globals:
        pickler.globals_ref[id(vars(sys.modules["__main__"]))] = _WorkerGlobals()
    pickler.dump(call)
    return file.getvalue()
