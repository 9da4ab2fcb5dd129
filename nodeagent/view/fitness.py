"""Whether this host can give its jobs a view, and if not, the cure."""

import os
import shutil

from nodeagent.view.survey import Survey

_MAY_MOUNT = 1 << 21  # CAP_SYS_ADMIN


def find_sshfs() -> str | None:
    return shutil.which("sshfs", path=f"{os.environ.get('PATH', '')}:/usr/local/bin:/usr/bin")


def master_obstacle(survey: Survey) -> str:
    return "" if survey.server else "the master has no sftp-server; install openssh-sftp-server"


def node_obstacle() -> str:
    if os.geteuid() != 0:
        return "its agent is not root; start it as root"
    with open("/proc/self/status") as status:
        rights = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff:"))
    if not rights & _MAY_MOUNT:
        return "its agent may not make mount namespaces; give it CAP_SYS_ADMIN"
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        return f"it cannot open /dev/fuse ({error.strerror}); load the fuse module"
    return "" if find_sshfs() else "it has no sshfs; install sshfs 3.7 or later"
