"""`bpspool run --detach`: the client goes on in a session of its own, with its output in a log.

So the script has all that it would have had in the foreground, but for the terminal and the input.
"""

import os
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from nodeagent.protocol.text import printable
from spooler.api import Client, JobState
from spooler.model.refusal import Refusal


def detach() -> tuple[int, Path]:
    """Returns only in the process that is to become the client: its end of a socket, and its log.

    The caller's own process prints the job's id, which comes over that socket, and exits.
    """
    output, log = _new_log()
    ours, clients = socket.socketpair()
    if client := os.fork():
        clients.close()
        _report(ours, client, log)
    ours.close()
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2}:
        with suppress(
            OSError
        ):  # Whoever reads one of the caller's pipes must not wait for the job.
            os.set_inheritable(fd, False)
    return clients.detach(), log


def _new_log() -> tuple[int, Path]:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    folder = Path(state, "bpspool/logs").absolute()
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        fd, name = tempfile.mkstemp(".log", time.strftime("%Y%m%d-%H%M%S-"), folder)
        os.close(fd)
        return os.open(name, os.O_WRONLY | os.O_APPEND), Path(name)
    except OSError as error:
        cure = "set XDG_STATE_HOME to a folder that you can write"
        raise Refusal(
            f"--detach: no log can be made in {folder}: {error.strerror}; {cure}"
        ) from None


def _report(link: socket.socket, client: int, log: Path) -> NoReturn:
    if not (said := link.recv(32)):
        status = os.waitstatus_to_exitcode(os.waitpid(client, 0)[1])
        sys.stderr.buffer.write(log.read_bytes())
        log.unlink()
        raise typer.Exit(status if status > 0 else 1)
    link.close()
    print(job := int(said), flush=True)
    if Client().job(job).state is JobState.WAITING:
        for reason in Client().why(job).reasons[:1]:
            print(printable(f"bpspool: job {job} waits: {reason.cause}"), file=sys.stderr)
    raise typer.Exit
