"""rsh and ssh inside a job: a task starts only in the grant, and other hosts get the real one."""

import getopt
import os
import re
from typing import NamedTuple

from nodeagent.protocol.text import printable
from spooler.dialects import parallel
from spooler.dialects.attach import ghost_command
from spooler.dialects.bproc.programs import search_path
from spooler.dialects.call import Call

FAILED = 255  # As ssh has it.
_LETTERS = {
    "ssh": "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:",
    "rsh": "468Kdnxl:k:",
}
# These ask for more than a task: a tunnel, a subsystem, another server.
_NEED_A_SERVER = frozenset(f"-{letter}" for letter in "DGJLNOQRVWpsw")
# The ranks inherit this from their proxy. native/mpich_workaround/ says why they need it.
_FOR_MPICH = rb"""
case $BPSPOOL_AGENT in *:* | *" "*) ;; *)
    export LD_PRELOAD="$BPSPOOL_AGENT/bin/mpich_workaround.so${LD_PRELOAD:+:$LD_PRELOAD}"
    export ASAN_OPTIONS="${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0"
esac
"""
# Open MPI's daemons would keep their sessions in the job's one TMPDIR, under names that can clash.
_FOR_OPEN_MPI = b"""
export OMPI_MCA_orte_tmpdir_base="${OMPI_MCA_orte_tmpdir_base-%(folder)b}"
export PRTE_MCA_prte_tmpdir_base="${PRTE_MCA_prte_tmpdir_base-%(folder)b}"
"""


class RemoteCommand(NamedTuple):
    options: dict[str, str]
    user: str
    host: str
    command: str


async def rsh(call: Call) -> int:
    request = _read(call)
    node = _node_named(call, request.host) if request else None
    attempt = call.inside
    if not (request and node and attempt):
        return await _hand_over(call)
    if node not in (granted := call.scheduler.nodes_of(attempt)):
        if node == call.state.site.master:
            return await _hand_over(call)
        own = ", ".join(granted)
        return _fail(call, f"{node} is not in the grant of job {attempt.id.job}; use {own}")
    if request.user != call.user.name or request.options.keys() & _NEED_A_SERVER:
        return await _hand_over(call)
    return call.become(_task(call, node, request))


def _task(call: Call, node: str, request: RemoteCommand) -> list[bytes]:
    """As over ssh, the user's shell runs the command, in the home directory if the node has it."""
    shell = call.shell if call.shell.endswith(b"sh") else b"/bin/sh"
    login = [shell, b"-c", os.fsencode(request.command)] if request.command else [shell, b"-l"]
    preload = _FOR_MPICH if "hydra_pmi_proxy" in request.command else b""
    if call.inside and re.search(r"\b(orted|prted)\b", request.command):
        # A slot is one job's at a time, and its name comes again, so the folders do not pile up.
        slots = (
            slot for each in call.inside.grant.shares if each.node == node for slot in each.slots
        )
        folder = f"/dev/shm/bpspool-mpi-{call.user.uid}-{node}-{min(slots, default=0)}"
        preload = _FOR_OPEN_MPI % {b"folder": folder.encode()}
    at_home = [b"/bin/sh", b"-c", preload + b'cd 2>/dev/null; exec "$@"', b"rsh", *login]
    wants_terminal = "-t" in request.options or not request.command
    terminal = wants_terminal and call.terminal and "-T" not in request.options
    start = b'cd / && exec "$@"'
    if request.options.keys() & {"-n", "-f"}:
        start += b" </dev/null" + b" &" * ("-f" in request.options)
    return [b"/bin/sh", b"-c", start, b"rsh", *ghost_command(call, node, at_home, terminal)]


def _read(call: Call) -> RemoteCommand | None:
    """Options may also follow the host. Launchers give ssh's to whatever they are told to use."""
    letters = _LETTERS["rsh" if call.command == "rsh" else "ssh"]
    try:
        before, (destination, *rest) = getopt.getopt(call.arguments, letters)
        after, command = getopt.getopt(rest, letters)
    except (getopt.GetoptError, ValueError):
        return None
    options = dict(before + after)
    user, _, host = destination.rpartition("@")
    return RemoteCommand(
        options, user or options.get("-l", call.user.name), host, " ".join(command)
    )


def _node_named(call: Call, host: str) -> str | None:
    """Launchers drop a node's domain. A name that adds one may be a stranger's, and is not ours."""
    if host in call.state.nodes:
        return host
    own = call.scheduler.nodes_of(call.inside) if call.inside else []
    for name in (*own, *call.state.nodes):
        if host.lower() in (name.lower(), name.lower().partition(".")[0]):
            return name
    return None


async def _hand_over(call: Call) -> int:
    """An MPI launcher that was given other hosts would have used ssh for them."""
    name = b"rsh" if call.command == "rsh" else b"ssh"
    real = await search_path(call, name, skipping=b"/" + parallel.STAND_INS.encode())
    if real is None:
        return _fail(call, f"that needs the real {name.decode()}, which is not on PATH; install it")
    return call.become([real, *map(os.fsencode, call.arguments)])


def _fail(call: Call, problem: str) -> int:
    call.err(f"{call.command}: {printable(problem)}\n")
    return FAILED
