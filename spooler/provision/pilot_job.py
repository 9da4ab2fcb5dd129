"""The site's job: `python -m spooler.provision.pilot_job FILE` runs an agent on its allocation.

The agent has a session of its own. A site that kills only the job's process group thus kills this
process alone, and the agent, told of that by the kernel, still ends its jobs and says goodbye.
"""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from nodeagent.protocol.allocation import ENDING_SIGNALS
from nodeagent.protocol.master_port import Purpose
from spooler.model.refusal import Refusal
from spooler.provision.agent_command import agent_command
from spooler.provision.pilot_files import PilotConfig
from spooler.provision.sites import SCHEDULERS

SEARCH_SECONDS = 20
DIAL_SECONDS = 2
SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER = 1, 36

_prctl = ctypes.CDLL(None).prctl


def main(file: Path) -> int:
    try:
        config = msgspec.json.decode(file.read_bytes(), type=PilotConfig)
    except OSError as error:
        raise Refusal(
            f"{file}: {error.strerror}; the pilot was let go, or else {socket.gethostname()} does "
            "not see that folder: set `scratch` in bpspool.toml to a shared one"
        ) from None
    file.unlink()
    log = os.open(file.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in (1, 2):
        os.dup2(log, stream)
    scheduler = SCHEDULERS[config.settings.scheduler]
    allocation = scheduler.allocation(os.environ, scheduler.options(config.settings.options))
    invitation = replace(config.invitation, endpoint=_find_spooler(config.hosts, config.port))
    folder = Path(tempfile.mkdtemp(prefix=f"bpspool-{invitation.node}-"))
    try:
        folder.chmod(0o700 if os.getuid() else 0o755)  # Root's agent serves every user.
        argv, key = agent_command(invitation, folder, allocation.slots)
        argv += [f"--allocation={msgspec.json.encode(allocation).decode()}"]
        return _supervise([*argv, f"--idle={config.settings.idle}"], key)
    finally:
        _kill_orphans()
        shutil.rmtree(folder, ignore_errors=True)


def _find_spooler(hosts: tuple[str, ...], port: int) -> str:
    """A login node has several addresses, and its name may lead to one that nodes cannot reach."""
    give_up, errors = time.monotonic() + SEARCH_SECONDS, {}
    while time.monotonic() < give_up:
        for host in hosts:
            try:
                with socket.create_connection((host, port), DIAL_SECONDS) as line:
                    address = line.getpeername()[0]
                    line.sendall(Purpose.CONTROL.value)
                    if line.recv(1) == Purpose.CONTROL.value:  # ZeroMQ greets in the same way.
                        return f"tcp://{f'[{address}]' if ':' in address else address}:{port}"
                errors[host] = "another service"
            except OSError as error:
                errors[host] = error.strerror or "no answer"
        time.sleep(0.5)
    tried = ", ".join(f"{host} ({error})" for host, error in errors.items())
    raise Refusal(
        f"{socket.gethostname()} cannot reach the spooler's port {port} at {tried}; "
        "run bpspool on a host that the site's nodes may connect to"
    )


def _supervise(argv: list[str], key: int) -> int:
    def follow_parent() -> None:
        _prctl(SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)

    _prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    agent = subprocess.Popen(argv, pass_fds=[key], start_new_session=True, preexec_fn=follow_parent)
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda number, _: agent.send_signal(number))
    if (status := agent.wait()) < 0:
        raise Refusal(f"the agent was ended by signal {-status} ({signal.strsignal(-status)})")
    return status


def _kill_orphans() -> None:
    while orphans := psutil.Process().children(recursive=True):
        for orphan in orphans:
            with suppress(psutil.Error):
                orphan.kill()
        with suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1])))
    except (Refusal, OSError) as error:
        sys.exit(f"bpspool: {error}")
