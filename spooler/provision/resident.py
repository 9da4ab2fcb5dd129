"""The host's side of `node add`: run from a fresh build, it makes that build the node's agent."""

import fcntl
import json
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from nodeagent.protocol.invitation import Invitation
from spooler.home import SHIPPED_CONF
from spooler.model.refusal import Refusal

SYSTEMD = Path("/run/systemd/system")
UNITS = Path("/etc/systemd/system")
PATIENCE_SECONDS = 20
_FLOCK = struct.Struct("hhqqi4x")


class Order(msgspec.Struct, frozen=True):
    directory: str
    invitation: Invitation | None = None  # None for an upgrade, which keeps the last order's terms.
    slots: int | None = None


def settle(order: Order, build: Path) -> None:
    directory = Path(order.directory)
    join, slots = directory / "join", directory / "slots"
    if order.invitation:
        _check_cluster(directory, order.invitation)
        join.touch(0o600)
        join.write_bytes(msgspec.json.encode(order.invitation))
        slots.write_text("" if order.slots is None else f"--slots={order.slots}")
    argv = [f"{build}/bin/python", "-Im", "spooler.admin", "agent", f"--join={join}"]
    argv += [f"--directory={directory}", f"--log={directory}/agent.log", *slots.read_text().split()]
    (directory / "agent.err").write_bytes(b"")
    if os.getuid() == 0 and SYSTEMD.is_dir():
        _start_unit(directory, argv)
    else:
        _start_detached(directory, argv)
    _prune(directory, build)


def _check_cluster(directory: Path, invitation: Invitation) -> None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        earlier = msgspec.json.decode((directory / "join").read_bytes(), type=Invitation)
        if earlier.spooler_key != invitation.spooler_key and (pid := _agent_pid(directory)):
            raise Refusal(f"another cluster's agent (pid {pid}) has {directory}; stop that one")


def _agent_pid(directory: Path) -> int | None:
    with suppress(FileNotFoundError), (directory / "lock").open() as lock:
        answer = fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        kind, *_, pid = _FLOCK.unpack(answer)
        if kind != fcntl.F_UNLCK:
            return int(pid)
    return None


def _stop(directory: Path) -> None:
    if pid := _agent_pid(directory):
        with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
            for number in (signal.SIGTERM, signal.SIGKILL):
                signal.pidfd_send_signal(process.fileno(), number)
                if select.select([process], [], [], PATIENCE_SECONDS)[0]:
                    return


def _start_detached(directory: Path, argv: list[str]) -> None:
    _stop(directory)
    with (directory / "agent.err").open("a") as errors:
        subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
            cwd="/",
            start_new_session=True,
        )


def _start_unit(directory: Path, argv: list[str]) -> None:
    quoted = " ".join(json.dumps(word, ensure_ascii=False) for word in argv).replace("$", "$$")
    lines = f"ExecStart={quoted}\nStandardError=append:{directory}/agent.err".replace("%", "%%")
    shipped = (SHIPPED_CONF / "systemd/bpspool-agent.service").read_text()
    unit = f"bpspool-agent-{directory.name}.service"
    (UNITS / unit).write_text(re.sub(r"(?m)^ExecStart=.*", lambda _: lines, shipped))
    for words in (["daemon-reload"], ["enable", unit], ["stop", unit]):
        _systemctl(words)
    _stop(directory)  # One that was started by hand.
    _systemctl(["start", unit])


def _systemctl(words: list[str]) -> None:
    done = subprocess.run(["systemctl", *words], capture_output=True, text=True)
    if done.returncode:
        raise Refusal(f"`systemctl {' '.join(words)}` failed: {' '.join(done.stderr.split())}")


def _prune(directory: Path, current: Path) -> None:
    """A job's processes all lie beneath a warden or a keeper, which runs from the job's build."""
    programs = [process.info["exe"] or "" for process in psutil.process_iter(["exe"])]
    for build in (directory / "builds").iterdir():
        prefix = f"{build.resolve()}/"
        if build.name != current.name and not any(each.startswith(prefix) for each in programs):
            shutil.rmtree(build, ignore_errors=True)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        settle(msgspec.json.decode(sys.stdin.buffer.read(), type=Order), Path(sys.prefix))
    except (Refusal, OSError) as error:
        sys.exit(str(error))
