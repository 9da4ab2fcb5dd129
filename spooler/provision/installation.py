"""The master's side of `node add` and `node upgrade`: puts a build on a host, and starts it."""

import platform
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from spooler.model.refusal import Refusal
from spooler.provision.build import Build
from spooler.provision.resident import Order
from spooler.provision.ssh import Login

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_SURVEY = (
    'uname -sm; id -u; echo "$HOME"; '
    f'for p in /usr/bin/{_PYTHON} {_PYTHON} python3 "$1"; do '
    '"$p" -Ic "$2" 2>/dev/null; done; true'
)
_DESCRIBE = "import sys, sysconfig; print(sysconfig.get_config_var('SOABI'), sys.executable)"
_MAKE_FOLDER = 'umask 022; mkdir -p "$1/builds" && ls "$1" "$1/builds"'
# A build gets its name only when it is whole.
_UNPACK = (
    "import os, sys, sysconfig, tarfile, venv; os.umask(0o022); "
    "whole = sys.argv[1]; part = whole + '.part'; venv.create(part, clear=True, symlinks=True); "
    "into = sysconfig.get_path('purelib', 'venv', dict(base=part, platbase=part)); "
    "tar = tarfile.open(fileobj=sys.stdin.buffer, mode='r|gz'); "
    "tar.extraction_filter = getattr(tarfile, 'data_filter', None); "
    "tar.extractall(into); os.rename(part, whole)"
)
_TRY_OUT = (
    "import ctypes, nodeagent.agent, spooler.admin.agent; "
    "from nodeagent.directory import NATIVE; ctypes.CDLL(str(NATIVE / 'hook.so'))"
)


@dataclass(frozen=True)
class Host:
    python: str
    usual_folder: str  # For its agents' directories.


def survey(login: Login) -> Host:
    """Raises a Refusal unless the host can run the master's compiled code."""
    answer = login.run(["sh", "-c", _SURVEY, "sh", sys.executable, _DESCRIBE])
    system, uid, home, *lines = answer.splitlines()
    cure = "or install bpspool there and use `bpspool node invite`"
    if system != (ours := f"Linux {platform.machine()}"):
        raise Refusal(f"it runs {system}, and this build is for {ours}; leave it out, {cure}")
    pythons = dict(line.partition(" ")[::2] for line in reversed(lines))
    if (python := pythons.get(sysconfig.get_config_var("SOABI"))) is None:
        found = " and ".join(pythons) or "no Python"
        raise Refusal(f"it has {found}, and this build needs {_PYTHON}; install that, {cure}")
    usual = "/var/lib/bpspool-agent" if uid == "0" else f"{home}/.local/state/bpspool-agent"
    return Host(python, usual)


def install(
    login: Login, host: Host, build: Build, order: Order, tell: Callable[[str], None]
) -> None:
    """Returns when the agent has been started, which may be before it has joined."""
    present = login.run(["sh", "-c", _MAKE_FOLDER, "sh", order.directory]).splitlines()
    if order.invitation is None and "join" not in present:
        raise Refusal("`bpspool node add` did not start its agent; upgrade it as you installed it")
    folder = f"{order.directory}/builds/{build.name}"
    if build.name not in present:
        tell(f"copying {len(build.archive) >> 20} MB")
        login.run([host.python, "-Ic", _UNPACK, folder], build.archive)
    python = f"{folder}/bin/python"
    try:
        login.run([python, "-Ic", _TRY_OUT])
    except Refusal as error:
        raise Refusal(
            f"it cannot run the master's build ({error}); give it the master's system libraries, "
            "or install bpspool there and use `bpspool node invite`"
        ) from None
    tell("starting the agent")
    login.run([python, "-Im", "spooler.provision.resident"], msgspec.json.encode(order))


def complaint(login: Login, directory: str) -> str:
    """Why the agent has stopped, if it has."""
    return login.run(["tail", "-n", "1", f"{directory}/agent.err"]).removeprefix("bpspool: ")
