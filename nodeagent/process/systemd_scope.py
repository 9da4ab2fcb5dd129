"""A systemd scope for the jobs' cgroups, beside the agent's own service.

systemd starts a service's process in the service's own cgroup, and on cgroup v2 that takes no
process while a cgroup below it has limits. So jobs below the service would keep the agent from
starting again. A scope lasts only while it has a process, and a sleeping one sees to that.
"""

import errno
import os
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from nodeagent.process import cgroup_files as files

_HOLDER = "holder"
_PROPERTIES = (
    "Delegate=yes",
    "TasksMax=infinity",
    "CPUWeight=50",  # Half of a service's, so that the daemons answer on a busy host.
    # At a shutdown the agent stops first. Its jobs then die without a result, and so count as lost.
    "KillSignal=SIGKILL",
    "After=remote-fs.target",
)


def is_wanted(home: str) -> bool:
    return home.endswith(".service") and os.geteuid() == 0


def start(service: Path) -> str:
    """Gives the cgroup of a new scope, next to that of the service. Raises OSError."""
    scope = service.with_name(f"{service.stem}-jobs-{secrets.token_hex(3)}.scope".replace("@", "-"))
    argv = ["systemd-run", "--quiet", "--scope", f"--unit={scope.name}"]
    argv += [f"--slice={service.parent.name}", f"--description=Jobs of {service.name}"]
    argv += [f"--property={each}" for each in (*_PROPERTIES, f"Before={service.name}")]
    argv += ["/bin/sh", "-c", "sleep infinity <&- >&- 2>&- &"]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(errno.EIO, f"systemd-run failed: {' '.join(done.stderr.split())}")
    (scope / _HOLDER).mkdir()
    for pid in files.read(f"{scope}/cgroup.procs").split():
        files.write(f"{scope}/{_HOLDER}/cgroup.procs", pid)
    return str(scope)


def let_go(scope: str) -> None:
    """The scope then ends with its last process. Any other cgroup is left alone."""
    with suppress(OSError):
        for pid in files.read(f"{scope}/{_HOLDER}/cgroup.procs").split():
            os.kill(int(pid), signal.SIGKILL)
