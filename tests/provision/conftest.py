"""A real sshd on loopback, and a home whose ~/.ssh leads to it."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from spooler.provision.host_setup import SYSTEMD
from tests.cluster import eventually

SSH, SSHD = shutil.which("ssh"), shutil.which("sshd")
# Root would install its agents as units of this machine's systemd, if its hosts could see that.
HIDE = 'mount -t tmpfs none "$0" && exec "$@"'
HIDE_SYSTEMD = ("unshare", "--mount", "sh", "-c", HIDE, SYSTEMD.parent)


class Server:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.ssh = self.home / ".ssh"
        self.ssh.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.host_key = self.make_key(folder / "host")
        self.make_key(folder / "host-ecdsa", "ecdsa")
        (folder / "authorized").write_text(self.make_key(self.ssh / "cluster"))
        (self.ssh / "hosts.conf").write_text(
            f"Host n?? gate\n HostName 127.0.0.1 # rack 2\n Port {self.port}\n ConnectTimeout 30s\n"
            f" IdentityFile {self.ssh}/cluster\n UserKnownHostsFile {self.ssh}/known_hosts\n"
        )
        (self.ssh / "config").write_text(f"Include {self.ssh}/*.conf\nMatch final all\n")
        (folder / "client").mkdir()  # ssh finds its settings by the password file, not by $HOME.
        (folder / "client/ssh").write_text(f'#!/bin/sh\nexec {SSH} -F {self.ssh}/config "$@"\n')
        (folder / "client/ssh").chmod(0o755)
        self.know(self.host_key)
        (folder / "bin").mkdir()  # A test may put stand-ins for the host's programs here.
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nPidFile none\nStrictModes no\nUsePAM no\n"
            f"HostKey {folder}/host\nHostKey {folder}/host-ecdsa\nPasswordAuthentication no\n"
            f"AuthorizedKeysFile {folder}/authorized\n"
            f"SetEnv PATH={folder}/bin:/usr/bin:/bin HOME={self.home}\n"
        )

    @staticmethod
    def make_key(path, kind="ed25519"):
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", path], check=True)
        return Path(f"{path}.pub").read_text()

    def know(self, key, prefix=""):
        (self.ssh / "known_hosts").write_text(f"{prefix}[127.0.0.1]:{self.port} {key}")

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    if not SSHD:
        pytest.skip("needs sshd")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    server = Server(tmp_path / "sshd")
    monkeypatch.setenv("HOME", str(server.home))
    monkeypatch.setenv("PATH", f"{server.folder}/client:{os.environ['PATH']}")
    wrapper = HIDE_SYSTEMD if os.getuid() == 0 and SYSTEMD.is_dir() else ()
    with subprocess.Popen([*wrapper, SSHD, "-De", "-f", server.folder / "sshd_config"]) as process:
        try:
            eventually(server.answers)
            yield server
        finally:
            process.terminate()
