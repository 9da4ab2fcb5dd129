"""`bpspool doctor`: has every agent look at its host, and prints what is wrong, with the cure."""

import os
import pwd
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import typer

from nodeagent.protocol.messages import Marker
from nodeagent.protocol.text import printable
from spooler.admin.diagnosis import Level, diagnose
from spooler.admin.session import Json, ask, print_json
from spooler.admin.trial import try_nodes
from spooler.home import Home
from spooler.model.requests import ClusterStatus, InspectNodes, NodeReport, StatusQuery
from spooler.store import recovery
from spooler.store.errors import DiskFull, is_full

PEOPLE = range(1000, 60_000)  # The uids that Linux distributions give to people.
MOST_ACCOUNTS = 2000
NAMED_NODES = 8


def doctor(json: Json = False) -> None:
    """Check the cluster, and say how to cure each problem.

    It checks each node's agent, clock, uids, shared folders and disks, and tries a short job there.
    It exits with 1 if it has found a problem. Only a manager may run it: root, the spooler's own
    user, or one of `managers` in bpspool.toml.
    """
    _check_stopped_spooler(Home.find())
    status = ask(StatusQuery(), ClusterStatus)
    people = [each for each in pwd.getpwall() if each.pw_uid in PEOPLE][:MOST_ACCOUNTS]
    if os.getuid() or not people:
        people = [each for each in pwd.getpwall() if each.pw_uid == os.getuid()] or people
    with ExitStack() as stack:
        markers = tuple(_lay_markers(stack, status, people)) if status.nodes[1:] else ()
        uids = {person.pw_name: person.pw_uid for person in people}
        reports = ask(InspectNodes(uids, markers), dict[str, NodeReport])
    results = diagnose(status, reports, uids, markers)
    results += try_nodes(status, results)
    results.sort(key=lambda result: list(Level).index(result.level))
    healthy = all(result.level is not Level.PROBLEM for result in results)
    if json:
        print_json({"ok": healthy, "checks": msgspec.to_builtins(results)})
    for result in () if json else results:
        more = len(result.nodes) - NAMED_NODES
        nodes = ", ".join(result.nodes[:NAMED_NODES]) + f" and {more} more" * (more > 0)
        print(printable(f"{result.level:<8}{result.check:<9}{nodes}: {result.finding}"))
        if result.cure:
            print(printable(f"{'':17}cure: {result.cure}"))
    raise typer.Exit(0 if healthy else 1)


def _check_stopped_spooler(home: Home) -> None:
    """Names what keeps it from starting, since it would be waited for in vain."""
    with suppress(PermissionError, FileNotFoundError):
        if home.pid("spooler") is None:
            recovery.check_present(home.store, home.agent)
            if is_full(home.path):
                raise DiskFull(home.path)
            if not recovery.is_backup(home.store):
                recovery.check_pages(home.store)


def _lay_markers(
    stack: ExitStack, status: ClusterStatus, people: list[pwd.struct_passwd]
) -> Iterator[Marker]:
    """One in each configured folder, and one in a home from each folder of homes."""
    homes = {os.path.dirname(each.pw_dir): each for each in people if os.path.isdir(each.pw_dir)}
    places = [(person.pw_dir, person.pw_uid, person.pw_gid) for person in homes.values()]
    places += [(folder, os.getuid(), os.getgid()) for folder in status.shared]
    for folder, uid, gid in dict.fromkeys(places):
        path = Path(folder, f".bpspool-doctor-{secrets.token_hex(8)}")
        try:
            with _acting_as(uid):
                path.touch(0o600, exist_ok=False)
            stack.callback(_remove, path, uid)
        except OSError:
            path = Path(folder, "")  # All that can be checked then is that the folder is there.
        yield Marker(str(path), uid, gid, folder)


def _remove(path: Path, uid: int) -> None:
    with suppress(OSError), _acting_as(uid):
        path.unlink()


@contextmanager
def _acting_as(uid: int) -> Iterator[None]:
    own = os.geteuid()
    os.seteuid(uid if own == 0 else own)
    try:
        yield
    finally:
        os.seteuid(own)
