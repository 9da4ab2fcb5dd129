"""Sends an array that lies in a mapped file by its place there, as joblib's own pools do.

So what a worker stores in a `numpy.memmap` reaches its caller. Each side writes its stores back
before the other goes on, since they may be on two hosts.
"""

import io
import mmap
import pickle
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import cloudpickle

_Place = tuple[str, int, int, bool]  # The file, the offset and length of a mapping, and if written.
_workers_mappings: dict[_Place, Any] = {}  # Those of the call that it is making.


class SharingCall:
    """A call that is pickled in this way."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self) -> Any:
        return self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(self._call)
        _write_back(pickler.mappings)
        return partial, (_make_call, file.getvalue())


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.mappings: dict[_Place, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        whole = _mapping_under(value)
        if whole is None:
            return super().reducer_override(value)
        place = (str(whole.filename), whole.offset, whole.nbytes, whole.flags.writeable)
        self.mappings[place] = whole
        offset = value.ctypes.data - whole.ctypes.data
        return _array, (place, type(value), value.shape, value.dtype, offset, value.strides)


def _mapping_under(value: Any) -> Any:
    """None for what must be copied, or may be since no store into it would reach the file."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(value) not in (numpy.ndarray, numpy.memmap) or not value.size:
        return None
    while isinstance(value.base, numpy.ndarray):
        value = value.base
    if not isinstance(value, numpy.memmap) or not isinstance(value.base, mmap.mmap):
        return None
    is_hosts_own = value.filename is None or str(value.filename).startswith("/dev/shm/")
    if value.mode == "c" or (value.mode == "r" and is_hosts_own):
        return None
    if value.filename is None:
        raise ValueError("a worker cannot map a file that has no name; use NamedTemporaryFile")
    return value


def _write_back(mappings: dict[_Place, Any]) -> None:
    for mapping in mappings.values():
        if mapping.flags.writeable:
            mapping.flush()


def _array(place: _Place, kind: type, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    path, start, length, is_written = place
    numpy = import_module("numpy")
    if place not in _workers_mappings:
        mode = "r+" if is_written else "r"
        _workers_mappings[place] = numpy.memmap(path, "u1", mode, start, length)
    return numpy.ndarray.__new__(kind, shape, dtype, _workers_mappings[place], offset, strides)


def _make_call(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)()
    finally:
        _write_back(_workers_mappings)
        _workers_mappings.clear()
