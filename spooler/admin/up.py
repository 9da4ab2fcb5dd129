"""`bpspool up`: starts whichever of the spooler and the master's agent is not running."""

import fcntl
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from typing import Annotated

import msgspec
import typer

from nodeagent.protocol import wire
from nodeagent.protocol.invitation import Invitation
from nodeagent.protocol.text import printable
from spooler.admin.session import ask
from spooler.connection import Connection
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import ClusterStatus, InviteNode, StatusQuery
from spooler.provision.agent_command import END_OLD_TASKS, agent_command
from spooler.provision.ssh_links import SshLinks
from spooler.store.errors import DiskFull, diagnosed, is_full

READY_SECONDS = 60
LINK_SECONDS = 10
_LISTEN = re.compile(r"(\[[0-9A-Fa-f:]+\]|[\w.-]+):(\d{1,5})")

EndOldTasks = Annotated[
    bool, typer.Option(END_OLD_TASKS, help="End as lost what an older build left running.")
]


def up(
    slots: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=10**5,
            help="The CPUs that the master offers to jobs; 0 keeps work off it.",
        ),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDR:PORT", help="Where nodes find the spooler.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only errors.")] = False,
    end_old_tasks: EndOldTasks = False,
) -> None:
    """Start the spooler, or whatever part of it is not running.

    The spooler keeps the queue, and its machine is the master. This also starts the master's agent,
    which runs programs there, and the ssh connections to nodes that joined through ssh.
    """
    if listen and not ((match := _LISTEN.fullmatch(listen)) and int(match[2]) < 2**16):
        raise Refusal(f"--listen {listen}: write an address and a port, such as 10.0.0.1:6444")
    home = Home.find()
    os.umask(0o022)  # Every user reaches the socket, and the agent's programs.
    home.make()
    # A spooler that is starting again after a bug is waited for. A connection to a private home
    # would run this command once more, and that would wait for this one's lock.
    connection = Connection(home._replace(private=False), patience=READY_SECONDS)
    with diagnosed(home.store), (home.path / "up.lock").open("w") as turn:
        os.fchmod(turn.fileno(), 0o600)
        fcntl.flock(turn, fcntl.LOCK_EX)
        if home.pid("spooler") is None:
            start_spooler(home, listen, end_old_tasks)
        status = current_status(connection)
        agent = None
        if home.pid("agent") is None:
            agent = _start_agent(home, connection, chosen_slots(home, slots, status))
        status = _await_agent(home, connection, agent)
        _start_links(SshLinks(home), connection)
    if slots not in (None, status.nodes[0].slots) or _listens_elsewhere(status, listen):
        raise Refusal("it is running with other --slots or --listen; run `bpspool down` first")
    if not quiet:
        if status.trouble:
            print(f"bpspool: {status.trouble}", file=sys.stderr)
        print(f"bpspool: up in {home.path}, listening on {status.endpoint}", file=sys.stderr)


def current_status(connection: Connection | None = None) -> ClusterStatus:
    """Refuses a spooler of another build, since this build's agents would end its tasks."""
    status = ask(StatusQuery(), ClusterStatus, connection)
    if status.protocol != wire.VERSION:
        raise Refusal(
            f"the running spooler is of another build (protocol {status.protocol}, not "
            f"{wire.VERSION}); let its jobs end, then run `bpspool down` and `bpspool up`"
        )
    return status


def _start_links(links: SshLinks, connection: Connection) -> None:
    """One that is down starts afresh, since this login may have the keys that it lacks."""
    awaited = {name for name in links.names() if not links.is_running(name) or links.trouble(name)}
    for name in awaited:
        links.start(name)
    give_up = time.monotonic() + LINK_SECONDS
    while awaited and time.monotonic() < give_up:
        time.sleep(0.1)
        awaited &= {node.name for node in current_status(connection).nodes if not node.joined}
        for name in sorted(awaited):
            if trouble := links.trouble(name):
                print(printable(f"bpspool: {name}: {trouble}"), file=sys.stderr)
                awaited.remove(name)


def _listens_elsewhere(status: ClusterStatus, listen: str | None) -> bool:
    port = (listen or ":0").rpartition(":")[2]
    return int(port) != 0 and not status.endpoint.endswith(f":{int(port)}")


def _environment(home: Home) -> dict[str, str]:
    """The daemons are no part of a job that starts them."""
    kept = {k: v for k, v in os.environ.items() if k not in ("BPSPOOL_AGENT", "BPSPOOL_ATTEMPT")}
    return kept | ({"BPSPOOL_HOME": str(home.path)} if "BPSPOOL_HOME" in kept else {})


def spooler_command(listen: str | None, end_old_tasks: bool) -> list[str]:
    words = [END_OLD_TASKS] * end_old_tasks + (["--", listen] if listen else [])
    return [sys.executable, "-Xutf8", "-P", "-m", "spooler.daemon", *words]


def start_spooler(home: Home, listen: str | None, end_old_tasks: bool = False) -> None:
    """Root starts it as the user whose directory it is."""
    owner = (home.store if home.store.exists() else home.path).stat()
    steps_down = os.getuid() == 0 and owner.st_uid != 0
    with (home.path / "spooler.err").open("w") as errors:
        spooler = subprocess.Popen(
            spooler_command(listen, end_old_tasks),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd="/",
            env=_environment(home),
            start_new_session=True,
            text=True,
            user=owner.st_uid if steps_down else None,
            group=owner.st_gid if steps_down else None,
            extra_groups=() if steps_down else None,
        )
    assert spooler.stdout
    if (word := spooler.stdout.readline().strip()) != "ready":
        raise Refusal(word or f"the spooler did not start; see {errors.name}")


def chosen_slots(home: Home, given: int | None, status: ClusterStatus) -> int | None:
    """The flag, or else the configuration, or else the flag as it was last given."""
    memory = home.path / "slots"
    if given is not None:
        memory.write_text(str(given))
        return given
    with suppress(FileNotFoundError, ValueError):
        return int(memory.read_text()) if status.master_slots is None else status.master_slots
    return status.master_slots


def master_agent_command(
    home: Home, connection: Connection, slots: int | None
) -> tuple[list[str], int, int]:
    """Also gives the descriptors that it inherits: its invitation's, and its lock's."""
    invitation = ask(InviteNode(None), Invitation, connection)
    invitation = msgspec.structs.replace(invitation, endpoint=f"ipc://{home.control_socket}")
    argv, descriptor = agent_command(invitation, home.agent, slots)
    lock = home.lock("agent")
    argv += [f"--spooler-socket={home.socket}", f"--log={home.path}/agent.log", f"--lock={lock}"]
    argv.append(END_OLD_TASKS)  # The spooler runs, so it has given up any old tasks.
    return argv, descriptor, lock


def _start_agent(home: Home, connection: Connection, slots: int | None) -> subprocess.Popen[bytes]:
    argv, descriptor, lock = master_agent_command(home, connection, slots)
    with (home.path / "agent.err").open("w") as errors:
        agent = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
            pass_fds=(descriptor, lock),
            cwd="/",
            env=_environment(home),
            start_new_session=True,
        )
    home.sign(lock, agent.pid)
    os.close(lock)
    return agent


def _await_agent(
    home: Home, connection: Connection, agent: subprocess.Popen[bytes] | None
) -> ClusterStatus:
    give_up = time.monotonic() + READY_SECONDS
    while time.monotonic() < give_up and not (agent and agent.poll() is not None):
        with suppress(TimeoutError):
            for reply in connection.replies(StatusQuery(ready=True), time.monotonic() + 0.5):
                return msgspec.msgpack.decode(reply, type=ClusterStatus)
        if not agent and (
            refused := ask(StatusQuery(), ClusterStatus, connection).nodes[0].refused
        ):
            raise Refusal(f"the master is refused: {refused}")
    if is_full(home.path):  # So the agent could not even write down why.
        raise DiskFull(home.path)
    said = (home.path / "agent.err").read_text(errors="replace").strip().rpartition("\n")[2]
    raise Refusal(
        said.removeprefix("bpspool: ")
        or f"the master's agent did not join; see {home.path}/agent.log"
    )
