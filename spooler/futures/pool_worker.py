"""A pool's worker: runs each call that comes down one pipe, and sends its outcome up another.

It is started by its path, and imports nothing but the standard library until it has the pool's
`sys.path`. A message is its length in 8 bytes, and a pickle.
"""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from typing import BinaryIO

script_globals: dict[str, object] = {"__name__": "__main__"}  # See pickling.py.


def send(pipe: BinaryIO, message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little"))
    pipe.write(message)
    pipe.flush()


def receive(pipe: BinaryIO) -> bytes:
    """Raises EOFError if the other end has gone."""
    length = int.from_bytes(pipe.read(8), "little")
    if not length or len(message := pipe.read(length)) < length:
        raise EOFError
    return message


def _outcome(call: bytes) -> bytes:
    """The result and no traceback; or the exception, pickled apart, and its traceback."""
    import cloudpickle

    try:
        kept = dict(script_globals)
        function, arguments, keywords = pickle.loads(call)
        script_globals.update(kept)
        return bytes(cloudpickle.dumps((function(*arguments, **keywords), "")))
    except BaseException as error:
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return pickle.dumps((pickled, traceback.format_exc()))


def _serve(calls: BinaryIO, outcomes: BinaryIO) -> None:
    sys.path[:], sys.argv[:] = pickle.loads(receive(calls))
    while True:
        outcome = _outcome(receive(calls))
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        send(outcomes, outcome)


def _main() -> None:
    reads, writes = map(int, sys.argv[1:])
    for fd in (reads, writes):
        os.set_inheritable(fd, False)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # One traceback is enough for a Ctrl-C.
    with suppress(EOFError, BrokenPipeError), open(reads, "rb") as calls, open(writes, "wb") as up:
        _serve(calls, up)


if __name__ == "__main__":
    _main()
