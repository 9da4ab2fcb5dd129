"""Whether this host can give its jobs a view, and if not, the cure."""

import os
import subprocess
from pathlib import Path

from nodeagent.directory import NATIVE

_USER_NAMESPACES = (
    "have its admin allow user namespaces "
    "(user.max_user_namespaces, kernel.apparmor_restrict_unprivileged_userns)"
)
_CAPABILITY = "give its agent CAP_SYS_ADMIN"


def is_rootless() -> bool:
    """The root of a user namespace with no other user can do no more than that one user."""
    return os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2::3] == ["1"]


def node_obstacle(stage: Path) -> str:
    """Has the mounter try, on an empty directory. Gives "CAUSE; CURE", or nothing."""
    rootless = is_rootless()
    words = [f"stage={stage}", "probe=1", *["rootless=1"] * rootless]
    done = subprocess.run([NATIVE / "view_mounter", *words], capture_output=True, text=True)
    if done.returncode:
        return f"view_mounter ended with status {done.returncode}; allow it to mount"
    if not done.stdout:
        return ""
    act, error = done.stdout.splitlines()
    if act == "open /dev/fuse":
        cure = "load the fuse module, and give /dev/fuse the mode 666"
    elif act == "mount FUSE":
        cure = "use Linux 4.18 or later, with its own /dev/fuse"
    else:
        cure = _USER_NAMESPACES if rootless else _CAPABILITY
    return f"it cannot {act} ({error}); {cure}"
