"""Runs commands on a host through the user's own ssh, so that all of their settings hold."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spooler.model.refusal import Refusal

SILENCE_SECONDS = 300
CONNECT_SECONDS = 20
MARK = "bpspool-output-follows"  # A login's own greetings come before it.
_SSH_FAILED = 255
# Nobody is there to answer a prompt, and what the user forwards for a login is not meant for this.
_UNATTENDED = (
    *("BatchMode=yes", "RequestTTY=no", "RemoteCommand=none", "PermitLocalCommand=no"),
    *("ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "LogLevel=ERROR"),
)
_EXPLANATIONS = {
    r"REVOKED HOST KEY|host key.* revoked": "its host key is revoked; ask its admin for a new one",
    r"IDENTIFICATION HAS CHANGED": (
        "its host key has changed; if you know why, remove the old one with `ssh-keygen -R`, "
        "as `ssh {host}` shows"
    ),
    r"No \S+ host key is known": "its host key is new; run `ssh {host}`, or give --accept-new",
    r"Permission denied \(": (
        "no key lets you in; run `ssh-copy-id {host}`, or `ssh-add` if your key has a passphrase"
    ),
}


def options(*settings: str) -> list[str]:
    return [f"-o{setting}" for setting in settings]


def ssh_command(destination: str, accept_new: bool = False) -> list[str]:
    """Add more options, and then `remote`. A changed host key is refused whatever is set."""
    found = _call(["ssh", "-G", "--", destination])
    if found.returncode:
        cause = found.stderr.decode(errors="replace").strip().partition("\n")[0].strip()
        raise Refusal(f"{cause}; correct that, so that `ssh {destination}` works")
    lines = found.stdout.decode(errors="replace").splitlines()
    settings = dict(line.partition(" ")[::2] for line in lines)
    accept_new |= settings.get("stricthostkeychecking") in ("accept-new", "false")
    chosen = [f"StrictHostKeyChecking={'accept-new' if accept_new else 'yes'}"]
    if settings.get("connecttimeout", "none") == "none":
        chosen.append(f"ConnectTimeout={CONNECT_SECONDS}")
    return ["ssh", *options(*_UNATTENDED, *chosen)]


def remote(destination: str, argv: Sequence[str], redirection: str = "") -> list[str]:
    """The words suit csh too: no newline, no `!`."""
    script = f'echo {MARK}; exec "$@" {redirection}'
    return ["--", destination, shlex.join(["sh", "-c", script, "sh", *argv])]


def explain(destination: str, errors: bytes) -> str:
    """One line for what ssh wrote when it failed."""
    said = errors.decode(errors="replace").strip()
    for pattern, line in _EXPLANATIONS.items():
        if re.search(pattern, said):
            return line.format(host=destination)
    cause = said.partition("\n")[0].strip().removeprefix("ssh: ") or "the connection broke"
    return f"{cause}; check that `ssh {destination}` works"


class Login:
    def __init__(self, destination: str, ssh: list[str]) -> None:
        self.destination, self._ssh = destination, ssh

    def run(self, argv: Sequence[str], given: bytes = b"") -> str:
        """Gives the output, or raises its last line."""
        done = _call([*self._ssh, *remote(self.destination, argv, "2>&1")], given)
        _, began, output = done.stdout.decode(errors="replace").rpartition(MARK)
        if done.returncode == _SSH_FAILED or not began:
            raise Refusal(explain(self.destination, done.stderr or done.stdout))
        if done.returncode:
            last = output.strip().rpartition("\n")[2].removeprefix("bpspool: ")
            raise Refusal(last or f"{argv[0]} ended with status {done.returncode} there; try again")
        return output.strip()


@contextmanager
def log_in(destination: str, accept_new: bool) -> Iterator[Login]:
    """All its commands share one connection: the user's own, if they keep one open."""
    ssh = ssh_command(destination, accept_new)
    if _call([*ssh, "-Ocheck", "--", destination]).returncode == 0:
        yield Login(destination, [*ssh, *options("ControlMaster=no")])
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        ssh += options("ControlMaster=auto", f"ControlPath={folder}/ssh", "ControlPersist=60")
        ssh += options("ServerAliveInterval=20")
        try:
            yield Login(destination, ssh)
        finally:
            _call([*ssh, "-Oexit", "--", destination])


def _call(argv: Sequence[str], given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Errors go to a file, since the connection that ssh leaves open would hold a pipe."""
    with tempfile.TemporaryFile() as errors:
        try:
            done = subprocess.run(
                argv,
                input=given,
                stdout=subprocess.PIPE,
                stderr=errors,
                timeout=None if len(given) > 1 << 20 else SILENCE_SECONDS,
            )
        except FileNotFoundError:
            raise Refusal("this host has no ssh command; install OpenSSH's client") from None
        except subprocess.TimeoutExpired:
            raise Refusal(f"it said nothing for {SILENCE_SECONDS} s; try again") from None
        errors.seek(0)
        done.stderr = errors.read()
        return done
