"""`bpspool down`: stops the spooler and the master's agent."""

import sys
import time
from contextlib import suppress

from nodeagent.protocol.system_calls import stop_process
from nodeagent.protocol.text import printable
from spooler.admin.session import ask
from spooler.admin.up import start_spooler
from spooler.connection import Connection
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import ClusterStatus, EndPilots, StatusQuery
from spooler.provision.ssh_links import SshLinks

PATIENCE_SECONDS = 20
SWEEP_SECONDS = 5


def down() -> None:
    """Stop the spooler and the master's agent.

    Pilots and nodes that joined through ssh are stopped too, with the jobs that use them. Other
    jobs run on, and `bpspool up` takes them up again.
    """
    home = Home.find()
    running = 0
    try:
        _end_linked_nodes(home)
        leftovers = _end_pilots(home)
        with suppress(Refusal):
            running = ask(StatusQuery(), ClusterStatus, Connection(home, patience=0)).running
        for daemon in ("spooler", "agent"):
            if pid := home.pid(daemon):
                stop_process(pid, PATIENCE_SECONDS)
    except PermissionError:
        raise Refusal(f"what runs in {home.path} is another user's; ask them, or root") from None
    if running:
        then = "`bpspool up` collects them, but after a lease the nodes pause or kill theirs"
        print(f"bpspool: {running} tasks run on; {then}", file=sys.stderr)
    if leftovers:
        raise Refusal("; ".join(leftovers))


def _end_linked_nodes(home: Home) -> None:
    """Their tasks end with them, and the spooler gets a moment to end those tasks' scripts too."""
    links = SshLinks(home)
    if not (names := [name for name in links.names() if links.is_running(name)]):
        return
    links.leave(names)
    home.stopped.touch()
    give_up = time.monotonic() + SWEEP_SECONDS
    with suppress(Refusal):
        while True:
            status = ask(StatusQuery(), ClusterStatus, Connection(home, patience=0))
            nodes = [node for node in status.nodes if node.name in names]
            if time.monotonic() > give_up or not any(n.joined or n.slots_used for n in nodes):
                break
            time.sleep(0.05)
        for node in nodes:
            if trouble := links.trouble(node.name):
                then = "its agent ends its tasks after a lease, and stops after ten"
                print(printable(f"bpspool: {node.name}: {trouble}; {then}"), file=sys.stderr)


def _end_pilots(home: Home) -> list[str]:
    """Only the spooler deals with a site, so one that has crashed is started for this."""
    try:
        if home.pid("spooler") is None:
            if not home.pilots.exists():
                return []
            start_spooler(home, None)
        return ask(EndPilots(), list[str], Connection(home, patience=0))
    except Refusal as error:
        return [f"the pilots were not ended: {error}"] if home.pilots.exists() else []
