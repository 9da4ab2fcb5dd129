"""`bpspool node add` and `node upgrade`: works on many hosts at once, and shows how far each is."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn

from nodeagent.protocol.invitation import Invitation
from spooler.admin.session import ask
from spooler.dialects.text import printable
from spooler.model.refusal import Refusal
from spooler.model.requests import InviteNode, NodeStatus, Status, StatusQuery
from spooler.provision import installation
from spooler.provision.build import pack
from spooler.provision.host_names import node_name
from spooler.provision.resident import Order
from spooler.provision.ssh import Login, log_in

AT_ONCE = 16
JOIN_SECONDS = 30

Tell = Callable[[str], None]


def add(hosts: list[str], slots: int | None, folder: str | None, accept_new: bool) -> None:
    before, build = _nodes(), pack()

    def add_one(host: str, tell: Tell) -> str:
        name = node_name(host)
        old = before.get(name)
        if old and old.number >= 0 and old.joined and slots in (None, old.slots):
            return "is in the cluster already"
        with log_in(host, accept_new) as login:
            found = installation.survey(login)
            directory = os.path.join(folder or found.usual_folder, name)
            if old and old.directory and (old.joined or not folder):
                directory = old.directory  # The new agent adopts the jobs that it finds there.
            order = Order(directory, ask(InviteNode(name), Invitation), slots)
            installation.install(login, found, build, order, tell)
            node = _await_join(login, name, directory, old.joined if old else 0, tell)
        return f"joined with {node.slots} slots"

    _on_each(hosts, add_one)


def upgrade(hosts: list[str] | None, accept_new: bool) -> None:
    added = (node for node in _nodes().values() if node.number >= 0 and not node.pilot)
    before = {node.name: node for node in added if node.directory}
    build = pack()

    def upgrade_one(host: str, tell: Tell) -> str:
        if (node := before.get(node_name(host))) is None:
            raise Refusal("no such node has ever joined; use `bpspool node add`")
        with log_in(host, accept_new) as login:
            found = installation.survey(login)
            installation.install(login, found, build, Order(node.directory), tell)
            _await_join(login, node.name, node.directory, node.joined, tell)
        return f"runs {build.name}"

    _on_each(hosts or list(before), upgrade_one)


def _nodes() -> dict[str, NodeStatus]:
    return {node.name: node for node in ask(StatusQuery(), Status).nodes}


def _await_join(login: Login, name: str, directory: str, since: float, tell: Tell) -> NodeStatus:
    tell("waiting for it to join")
    give_up = time.monotonic() + JOIN_SECONDS
    while time.monotonic() < give_up:
        if (node := _nodes().get(name)) and node.joined > since:
            return node
        if said := installation.complaint(login, directory):
            raise Refusal(said)
        time.sleep(0.5)
    endpoint = ask(StatusQuery(), Status).endpoint
    raise Refusal(
        f"its agent has not reached {endpoint}; let `bpspool up --listen` name an address that "
        f"it can reach, or see {directory}/agent.log there"
    )


def _on_each(hosts: list[str], work: Callable[[str, Tell], str]) -> None:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False)
    progress = Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty())
    finished: list[bool] = []

    def attend(host: str) -> None:
        row = progress.add_task(f"{host}: logging in")
        try:
            outcome = work(host, lambda step: progress.update(row, description=f"{host}: {step}"))
            finished.append(True)
        except Refusal as refusal:
            outcome = str(refusal)
            finished.append(False)
        progress.remove_task(row)
        console.print(printable(f"[{len(finished)}/{len(hosts)}] {host}: {outcome}"))

    with progress, ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(attend, hosts))
    if failures := finished.count(False):
        raise Refusal(f"{failures} of {len(hosts)} hosts failed; mend them, and run this again")
