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
    jobs run on, and `bpspool up` takes them up again. In a cluster of your own, the other nodes
    that you added stop once they have no job.
    """
    home = Home.find()
    running, busy = 0, set[str]()
    try:
        _end_linked_nodes(home)
        leftovers = _end_pilots(home)
        with suppress(Refusal):
            status = ask(StatusQuery(), ClusterStatus, Connection(home, patience=0))
            running, busy = status.running, {node.name for node in status.nodes if node.slots_used}
        for daemon in ("spooler", "agent"):
            if pid := home.pid(daemon):
                stop_process(pid, PATIENCE_SECONDS)
        _end_direct_nodes(home, busy)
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
    if not (names := _running(links, direct=False)):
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


def _end_direct_nodes(home: Home, busy: set[str]) -> None:
    """A busy one's agent stops by itself when it has been idle for some leases with no master."""
    links = SshLinks(home)
    names = _running(links, direct=True)
    links.leave(name for name in names if name not in busy)
    for name in names:
        links.stop(name)


def _running(links: SshLinks, direct: bool) -> list[str]:
    found = {name: links.get(name) for name in links.names() if links.is_running(name)}
    return [name for name, link in found.items() if link and link.is_direct == direct]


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
