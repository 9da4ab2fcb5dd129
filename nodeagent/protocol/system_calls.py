"""The pidfd and memfd calls, for both sides.

Python has them only if the headers that it was built with did, and conda's did not. RHEL 8's kernel
has no pidfd_open either. There a pipe stands in, which a thread closes when the process ends.
"""

import ctypes
import errno
import os
import select
import signal
import threading
from contextlib import suppress

import psutil

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # The same on every architecture.
_MFD_CLOEXEC = 1
_POLL_MILLISECONDS = 50

_libc = ctypes.CDLL(None, use_errno=True)
_watched: dict[int, psutil.Process] = {}  # By the pipe that stands in for its pidfd.


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """A descriptor that is ready to read once the process has ended. Raises OSError."""
    try:
        return _syscall(_PIDFD_OPEN, pid, 0)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):  # An old container's filter says EPERM.
            raise
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        raise _error(errno.ESRCH) from None
    reading, writing = os.pipe()
    _watched[reading] = process
    threading.Thread(target=_close_at_exit, args=(process, writing), daemon=True).start()
    return reading


def pidfd_send_signal(pidfd: int, number: int) -> None:
    if pidfd not in _watched:
        _syscall(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)
    elif _watched[pidfd].is_running():  # It compares the start times, as a pid is used again.
        os.kill(_watched[pidfd].pid, number)
    else:
        raise _error(errno.ESRCH)


def sigqueue(pid: int, number: int, value: int = 0) -> None:
    _checked(_libc.sigqueue(pid, number, ctypes.c_void_p(value)))


def stop_process(pid: int, patience: float) -> None:
    """Sends TERM, and KILL if it has not ended after `patience` seconds."""
    with suppress(ProcessLookupError), open(pidfd_open(pid)) as process:
        for number in (signal.SIGTERM, signal.SIGKILL):
            pidfd_send_signal(process.fileno(), number)
            if select.select([process], [], [], patience)[0]:
                return


def _close_at_exit(process: psutil.Process, writing: int) -> None:
    try:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    except ChildProcessError:
        abandoned = select.poll()
        abandoned.register(writing, select.POLLERR)
        while _is_alive(process) and not abandoned.poll(_POLL_MILLISECONDS):
            pass
    finally:
        os.close(writing)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        has_ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not has_ended
    return False


def _syscall(*words: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, words)))


def _checked(result: int) -> int:
    if result < 0:
        raise _error(ctypes.get_errno())
    return result


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
