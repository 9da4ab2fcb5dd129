"""Logs in to a host with keys, as ssh would, and runs commands there."""

import logging
import shlex
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import paramiko

from spooler.model.refusal import Refusal
from spooler.provision.known_hosts import KnownHost
from spooler.provision.ssh_settings import SshSettings, settings_for

SILENCE_SECONDS = 300
MAX_JUMPS = 8
_MARK = "bpspool-output-follows"  # A login's own greetings come before it.

logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Login:
    def __init__(self, transport: paramiko.Transport) -> None:
        self._transport = transport

    def run(self, argv: Sequence[str], given: bytes = b"") -> str:
        """Gives the output, or raises its last line. The words suit csh too: no newline, no `!`."""
        with closing(self._transport.open_session(timeout=SILENCE_SECONDS)) as channel:
            channel.settimeout(SILENCE_SECONDS)
            channel.set_combine_stderr(True)
            script = f'echo {_MARK}; exec "$@" 2>&1'
            channel.exec_command(shlex.join(["sh", "-c", script, "sh", *argv]))
            with suppress(OSError):  # It has ended early, and its output says why.
                channel.sendall(given)
            channel.shutdown_write()
            said = channel.makefile("rb").read().decode(errors="replace")
            output = said.rpartition(_MARK)[2].strip()
            if status := channel.recv_exit_status():
                last = output.rpartition("\n")[2].removeprefix("bpspool: ")
                raise Refusal(last or f"{argv[0]} ended with status {status} there; try again")
            return output


@contextmanager
def log_in(destination: str, accept_new: bool) -> Iterator[Login]:
    try:
        with ExitStack() as stack:
            yield Login(_connect(stack, destination, accept_new))
    except (OSError, EOFError, paramiko.SSHException) as error:
        cause = getattr(error, "strerror", None) or str(error) or "the connection broke"
        raise Refusal(f"{cause}; check that `ssh {destination}` works") from None


def _connect(
    stack: ExitStack, destination: str, accept_new: bool, hops: Sequence[str] = (), depth: int = 0
) -> paramiko.Transport:
    if depth > MAX_JUMPS:
        raise Refusal(f"ProxyJump leads in a circle through {destination}; correct ~/.ssh/config")
    settings = settings_for(destination)
    address = settings.address, settings.port
    line: Any
    if hops := hops or settings.jumps:
        gateway = _connect(stack, hops[-1], accept_new, hops[:-1], depth + 1)
        line = gateway.open_channel("direct-tcpip", address, ("", 0), timeout=settings.timeout)
    elif settings.proxy_command:
        line = paramiko.ProxyCommand(shlex.join(["sh", "-c", f"exec {settings.proxy_command}"]))
    else:
        line = socket.create_connection(address, settings.timeout)
    transport = stack.enter_context(paramiko.Transport(line))
    transport.banner_timeout = settings.timeout
    known_as = (settings.key_alias, 22) if settings.key_alias else address
    known = KnownHost(*known_as, settings.known_hosts)
    options = transport.get_security_options()
    options.key_types = sorted(
        options.key_types,
        key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in known.kinds,
    )
    transport.start_client(timeout=settings.timeout)
    known.check(transport.get_remote_server_key(), accept_new or settings.accepts_new)
    with closing(paramiko.Agent()) as agent:
        for key in _keys(settings, agent):
            with suppress(paramiko.AuthenticationException):
                transport.auth_publickey(settings.user, key)
            if transport.is_authenticated():
                return transport
    raise Refusal(
        f"no key lets {settings.user} in; run `ssh-copy-id {destination}`, "
        "or `ssh-add` if your key has a passphrase"
    )


def _keys(settings: SshSettings, agent: paramiko.Agent) -> Iterator[paramiko.PKey]:
    """The named keys come first, because a server allows only a few tries."""
    halves = [Path(f"{str(file).removesuffix('.pub')}.pub") for file in settings.key_files]
    named = " ".join(half.read_text(errors="replace") for half in halves if half.is_file()).split()
    yield from (key for key in agent.get_keys() if key.get_base64() in named)
    for file in settings.key_files:
        with suppress(OSError, ValueError, TypeError, paramiko.SSHException):  # Absent or locked.
            yield paramiko.PKey.from_path(file)
    if not settings.only_key_files:
        yield from (key for key in agent.get_keys() if key.get_base64() not in named)
