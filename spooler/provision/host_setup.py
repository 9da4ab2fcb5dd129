"""The host's side of `node add`: run from a fresh build, it makes that build the node's agent."""

import ctypes
import fcntl
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import psutil

from nodeagent.protocol.invitation import THROUGH_SSH, Invitation
from nodeagent.protocol.layout import OWN_COMMAND
from nodeagent.protocol.system_calls import stop_process
from spooler.home import SHIPPED_CONF
from spooler.model.refusal import Refusal
from spooler.provision.agent_command import END_OLD_TASKS

SYSTEMD = Path("/run/systemd/system")
UNITS = Path("/etc/systemd/system")
LOGIND_SETTING = "50-bpspool.conf"
PATIENCE_SECONDS = 20
_CLONE_NEWUSER = 0x10000000
_FLOCK = struct.Struct("hhqqi4x")


class InstallRequest(msgspec.Struct, frozen=True):
    directory: str
    # None for an upgrade, which keeps the settings of the last install.
    invitation: Invitation | None = None
    slots: int | None = None
    user: tuple[int, int] | None = None  # The uid and gid on the master that this login stands for.


def settle(order: InstallRequest, build: Path) -> None:
    directory = Path(order.directory)
    join, slots = directory / "join", directory / "slots"
    if order.invitation:
        _check_cluster(directory, order.invitation)
        join.touch(0o600)
        join.write_bytes(msgspec.json.encode(order.invitation))
        slots.write_text("" if order.slots is None else f"--slots={order.slots}")
        (directory / "user").write_text(" ".join(map(str, _mapping_for(order.user))))
    (directory / "agent.err").write_bytes(b"")
    _write_command(build)
    invitation = msgspec.json.decode(join.read_bytes(), type=Invitation)
    if invitation.linked or invitation.endpoint.startswith(THROUGH_SSH):
        _stop(directory)
    elif os.getuid() == 0 and SYSTEMD.is_dir():
        _keep_shared_memory()
        _start_unit(directory, _agent_command(directory, build))
    else:
        _stop(directory)
        start_agent(directory, build)
    _prune(directory, build)


def _write_command(build: Path) -> None:
    """For jobs and logins on this host. The agent links to it."""
    python, script = shlex.quote(f"{build}/bin/python"), build / "bin" / OWN_COMMAND
    script.write_text(f'#!/bin/sh\nexec {python} -Im spooler.admin "$@"\n')
    script.chmod(0o755)


def _agent_command(directory: Path, build: Path) -> list[str]:
    argv = [f"{build}/bin/python", "-Im", "spooler.admin", "agent", f"--join={directory}/join"]
    argv += [f"--directory={directory}", f"--log={directory}/agent.log"]
    argv += (directory / "slots").read_text().split()
    return [*argv, END_OLD_TASKS]  # This build's spooler runs, so it has given up any old tasks.


def _mapping_for(user: tuple[int, int] | None) -> tuple[int, ...]:
    """The ids that the agent must take on, if any. Another group alone is no reason to fail."""
    if user is None or os.getuid() == 0 or user == (os.getuid(), os.getgid()):
        return ()
    with suppress(subprocess.SubprocessError):
        subprocess.run(["sh", "-c", ":"], preexec_fn=partial(_take_on, *user), check=True)
        return user
    if user[0] == os.getuid():
        return ()
    raise Refusal(
        f"you are uid {os.getuid()} there and {user[0]} here, and it allows no user namespace in "
        "which to be the same; have its admin allow those (user.max_user_namespaces, "
        "kernel.apparmor_restrict_unprivileged_userns)"
    )


def _take_on(uid: int, gid: int) -> None:
    """In a user namespace, where this login has the master's numbers and no more rights."""
    maps = {"uid_map": f"{uid} {os.getuid()} 1", "gid_map": f"{gid} {os.getgid()} 1"}
    if ctypes.CDLL(None).unshare(_CLONE_NEWUSER):
        raise PermissionError
    for name, text in {"setgroups": "deny", **maps}.items():
        Path("/proc/self", name).write_text(text)


def _check_cluster(directory: Path, invitation: Invitation) -> None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        earlier = msgspec.json.decode((directory / "join").read_bytes(), type=Invitation)
        if earlier.spooler_key != invitation.spooler_key and (pid := agent_pid(directory)):
            raise Refusal(f"another cluster's agent (pid {pid}) has {directory}; stop that one")


def agent_pid(directory: Path) -> int | None:
    with suppress(FileNotFoundError), (directory / "lock").open() as lock:
        answer = fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        kind, *_, pid = _FLOCK.unpack(answer)
        if kind != fcntl.F_UNLCK:
            return int(pid)
    return None


def _stop(directory: Path) -> None:
    if pid := agent_pid(directory):
        stop_process(pid, PATIENCE_SECONDS)


def start_agent(directory: Path, build: Path = Path(sys.prefix)) -> int:
    """Detached. Gives its pid."""
    user = []
    with suppress(FileNotFoundError):
        user = [int(word) for word in (directory / "user").read_text().split()]
    (directory / "agent.err").write_bytes(b"")
    with (directory / "agent.err").open("a") as errors:
        return subprocess.Popen(
            _agent_command(directory, build),
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
            cwd="/",
            start_new_session=True,
            preexec_fn=partial(_take_on, *user) if user else None,
        ).pid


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


def _keep_shared_memory() -> None:
    """A host may run no logind, or have no room in /etc. `bpspool doctor` reports what holds."""
    setting = UNITS.parent / "logind.conf.d" / LOGIND_SETTING
    with suppress(OSError, Refusal):
        if not setting.exists():
            setting.parent.mkdir(exist_ok=True)
            shutil.copyfile(SHIPPED_CONF / "systemd" / LOGIND_SETTING, setting)
            _systemctl(["kill", "--signal=HUP", "systemd-logind"])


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
        settle(msgspec.json.decode(sys.stdin.buffer.read(), type=InstallRequest), Path(sys.prefix))
    except (Refusal, OSError) as error:
        sys.exit(str(error))
