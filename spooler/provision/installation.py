"""The master's side of `node add` and `node upgrade`: puts a build on a host, and starts it."""

import platform
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

import msgspec

from spooler.model.refusal import Refusal
from spooler.provision.build import Build, pack
from spooler.provision.host_setup import InstallRequest
from spooler.provision.ssh import Login

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_PROBE = (
    'uname -sm; id -u; echo "$HOME"; '
    f'for p in /usr/bin/{_PYTHON} {_PYTHON} python3 "$1" /usr/libexec/platform-python; do '
    '"$p" -Ic "$2" 2>/dev/null; done; true'
)
_DESCRIBE = "import sys, sysconfig; print(sysconfig.get_config_var('SOABI'), sys.executable)"
_MAKE_FOLDER = 'umask 022; mkdir -p "$1/builds" && ls "$1" "$1/builds"'
# A build gets its name only when it is whole. Any Python 3 can unpack one that has its own.
_UNPACK = (
    "import os, shutil, sys, sysconfig, tarfile; os.umask(0o022); "
    "whole = sys.argv[1]; into = part = whole + '.part'; shutil.rmtree(part, True); {}"
    "tar = tarfile.open(fileobj=sys.stdin.buffer, mode='r|gz'); "
    "tar.extraction_filter = getattr(tarfile, 'data_filter', None); "
    "tar.extractall(into); os.rename(part, whole)"
)
_MAKE_ENVIRONMENT = (
    "import venv; venv.create(part, symlinks=True); "
    "into = sysconfig.get_path('purelib', 'venv', dict(base=part, platbase=part)); "
)
_TRY_OUT = (
    "import ctypes, nodeagent.agent, spooler.admin.agent; "
    "from nodeagent.directory import NATIVE; ctypes.CDLL(str(NATIVE / 'hook.so'))"
)
_DIAL = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 4)"
_OTHER_WAY = "or install bpspool there and use `bpspool node invite`"


@dataclass(frozen=True)
class HostFacts:
    python: str
    is_masters_python: bool  # It can load the master's compiled modules.
    uid: int
    usual_folder: str  # For its agents' directories.


def probe_host(login: Login) -> HostFacts:
    """Raises a Refusal unless the host can run the master's compiled code."""
    answer = login.run(["sh", "-c", _PROBE, "sh", sys.executable, _DESCRIBE])
    system, uid, home, *lines = answer.splitlines()
    if system != (ours := f"Linux {platform.machine()}"):
        raise Refusal(f"it runs {system}, and this build is for {ours}; leave it out, {_OTHER_WAY}")
    if not (pythons := dict(line.partition(" ")[::2] for line in reversed(lines))):
        raise Refusal("it has no python3; have any version of that installed")
    same = pythons.get(sysconfig.get_config_var("SOABI"))
    usual = "/var/lib/bpspool-agent" if uid == "0" else f"{home}/.local/state/bpspool-agent"
    return HostFacts(same or next(iter(pythons.values())), bool(same), int(uid), usual)


def reaches(login: Login, host: HostFacts, endpoint: str) -> bool:
    """Whether the host can connect to the master's port."""
    parts = urlsplit(endpoint)
    with suppress(ValueError):
        if ip_address(parts.hostname or "").is_loopback:
            return False
    with suppress(Refusal):
        login.run([host.python, "-Ic", _DIAL, str(parts.hostname), str(parts.port)])
        return True
    return False


def copy_build(
    login: Login, host: HostFacts, order: InstallRequest, tell: Callable[[str], None]
) -> tuple[Build, str]:
    """Gives the build that runs there, and its Python. It brings the master's own if it must."""
    present = login.run(["sh", "-c", _MAKE_FOLDER, "sh", order.directory]).splitlines()
    if order.invitation is None and "join" not in present:
        raise Refusal("`bpspool node add` did not start its agent; upgrade it as you installed it")
    for with_python in (False, True) if host.is_masters_python else (True,):
        tell("packing")
        build = pack(with_python)
        folder = f"{order.directory}/builds/{build.name}"
        if build.name not in present:
            tell(f"copying {len(build.archive) >> 20} MB")
            unpack = _UNPACK.format("" if with_python else _MAKE_ENVIRONMENT)
            login.run([host.python, "-Ic", unpack, folder], build.archive)
        try:
            login.run([python := f"{folder}/bin/python", "-Ic", _TRY_OUT])
            return build, python
        except Refusal as error:
            cause = error
    raise Refusal(f"it cannot run the master's build ({cause}); leave it out, {_OTHER_WAY}")


def set_up(login: Login, python: str, order: InstallRequest) -> None:
    """Stops the old agent. It starts the new one, unless that is left to the node's ssh link."""
    login.run([python, "-Im", "spooler.provision.host_setup"], msgspec.json.encode(order))


def failure_cause(login: Login, directory: str) -> str:
    """Why the agent has stopped, if it has."""
    return login.run(["tail", "-n", "1", f"{directory}/agent.err"]).removeprefix("bpspool: ")
