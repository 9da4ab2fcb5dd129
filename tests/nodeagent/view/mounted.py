"""Views of one folder, with no cluster: each is a viewfs that is joined to a view_server.

    unshare --mount --net python -m tests.nodeagent.view.mounted FOLDER VIEWS COMMAND...

It mounts FOLDER/master at FOLDER/view0 and so on, in mount and network namespaces of its own, and
runs the command there. The servers, the clients and the command all run as a user without rights.
All that a client asks is also written to FOLDER/view0.requests, and the pids to
FOLDER/view0.client and .server. The views take FOLDER/master/nfs for a tree that they also have by
NFS. The programs of view2 wait only a moment for their turn.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

from nodeagent.directory import NATIVE
from nodeagent.view import fitness

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
ROOT = Path(__file__).parents[3]
PYTHON = "/usr/bin/python3"
SET_INTERFACE_FLAGS, UP = 0x8914, 1
RULES = ("packages=*/site-packages", "memory=*-shm")


def obstacle():
    """Why no view can be mounted here, if so."""
    if os.geteuid():
        return "mounting needs root"
    with tempfile.TemporaryDirectory() as stage:
        return fitness.node_obstacle(Path(stage))


def mount(folder, view):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={NOBODY['user']},group_id={NOBODY['group']}"
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"master:/", os.fsencode(view), b"fuse.bpspool", 6, options.encode()):
        raise OSError(ctypes.get_errno(), "cannot mount")
    tap = subprocess.Popen(["tee", f"{view}.requests"], stdin=PIPE, stdout=PIPE)
    nfs = f"nfs={folder}/master/nfs"
    argv = [NATIVE / "view_server", folder / "master", *RULES, nfs]
    server = subprocess.Popen(argv, stdin=tap.stdout, stdout=PIPE, **NOBODY)
    Path(f"{view}.server").write_text(str(server.pid))
    settings = (f"cache={folder}/cache", "cache_limit=8000000", nfs)
    settings += (f"turn_patience={0.3 if view.name == 'view2' else 60}",)
    client = subprocess.Popen(
        ["bash", "-c", f'exec "$@" 3<&{device}', "bash", NATIVE / "viewfs", *settings],
        stdin=server.stdout,
        stdout=tap.stdin,
        pass_fds=[device],
        **NOBODY,
    )
    os.close(device)
    Path(f"{view}.client").write_text(str(client.pid))
    return tap, server, client


def run(folder, views, *command):
    """What the command printed. It must succeed, and both ends of each view must outlive it."""
    argv = ["unshare", "--mount", "--net", sys.executable, "-m", __name__, folder, views, *command]
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, timeout=300, cwd=ROOT)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def main(folder, count, command):
    views = [folder / f"view{number}" for number in range(count)]
    for path in folder, folder / "master", folder / "cache", *views:
        path.mkdir(exist_ok=True)
        os.chown(path, NOBODY["user"], NOBODY["group"])
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    ends = [end for view in views for end in mount(folder, view)]
    try:
        status = subprocess.run(command, cwd=folder, **NOBODY).returncode
        return status or any(end.poll() is not None for end in ends)
    finally:
        for end in ends:
            end.kill()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
