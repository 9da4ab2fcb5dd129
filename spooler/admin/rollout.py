"""`bpspool node add` and `node upgrade`: works on many hosts at once, and shows how far each is."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn

from nodeagent.protocol import layout
from nodeagent.protocol.invitation import THROUGH_SSH, Invitation
from nodeagent.protocol.text import printable
from spooler.admin.session import ask
from spooler.admin.up import current_status
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import ClusterStatus, InviteNode, NodeStatus, StatusQuery
from spooler.provision import installation
from spooler.provision.host_names import node_name
from spooler.provision.host_setup import InstallRequest
from spooler.provision.ssh import Login, log_in
from spooler.provision.ssh_links import SshLink, SshLinks

AT_ONCE = 16
JOIN_SECONDS = 60

Tell = Callable[[str], None]


def add(hosts: list[str], slots: int | None, folder: str | None, accept_new: bool) -> None:
    before, links = _nodes(), SshLinks(Home.find())
    # In a cluster of one user's own, each login stands for that user, whatever its uid.
    is_own = os.getuid() != 0 and any(
        n.number < 0 and n.uid == os.getuid() for n in before.values()
    )
    user = (os.getuid(), os.getgid()) if is_own else None

    def add_one(host: str, tell: Tell) -> str:
        name = node_name(host)
        old = before.get(name)
        if old and old.number >= 0 and old.joined and slots in (None, old.slots):
            return "is in the cluster already"
        with log_in(host, accept_new) as login:
            found = installation.probe_host(login)
            directory = os.path.join(folder or found.usual_folder, name)
            if old and old.directory and (old.joined or not folder):
                directory = old.directory  # The new agent adopts the jobs that it finds there.
            invitation = ask(InviteNode(name), Invitation)
            through_ssh = links.can_be_made() and not installation.reaches(
                login, found, invitation.endpoint
            )
            if through_ssh:
                endpoint = f"{THROUGH_SSH}{directory}/{layout.SSH_SOCKET}"
                invitation = replace(invitation, endpoint=endpoint)
            elif is_own and found.uid != 0 and links.can_be_made():  # No unit would look after it.
                invitation = replace(invitation, linked=True)
            order = InstallRequest(directory, invitation, slots, user)
            has_link = through_ssh or invitation.linked
            _install(login, found, order, links, tell, has_link, invitation.linked)
            node = _await_join(login, links, directory, old.joined if old else 0, tell)
        return _describe(node, through_ssh)

    _on_each(hosts, add_one)


def upgrade(hosts: list[str] | None, accept_new: bool) -> None:
    added = (node for node in _nodes().values() if node.number >= 0 and not node.pilot)
    before = {node.name: node for node in added if node.directory}
    links = SshLinks(Home.find())

    def upgrade_one(host: str, tell: Tell) -> str:
        if (node := before.get(node_name(host))) is None:
            raise Refusal("no such node has ever joined; use `bpspool node add`")
        link = links.get(node.name)
        with log_in(link.destination if link and "@" not in host else host, accept_new) as login:
            found, order = installation.probe_host(login), InstallRequest(node.directory)
            build = _install(
                login, found, order, links, tell, bool(link), bool(link and link.is_direct)
            )
            _await_join(login, links, node.directory, node.joined, tell)
        return f"runs {build}"

    _on_each(hosts or list(before), upgrade_one)


def _nodes() -> dict[str, NodeStatus]:
    return {node.name: node for node in current_status().nodes}


def _install(
    login: Login,
    host: installation.HostFacts,
    order: InstallRequest,
    links: SshLinks,
    tell: Tell,
    has_link: bool,
    is_direct: bool,
) -> str:
    """Gives the build's name. A link that ran meanwhile would start the old agent again."""
    name = node_name(login.destination)
    build, python = installation.copy_build(login, host, order, tell)
    tell("starting the agent")
    links.stop(name)
    try:
        installation.set_up(login, python, order)
        if has_link:
            links.save(name, SshLink(login.destination, python, order.directory, is_direct))
        else:
            links.forget(name)
    finally:
        if links.get(name):
            links.start(name)
    return build.name


def _describe(node: NodeStatus, through_ssh: bool) -> str:
    line = f"joined with {node.slots} slots" + ", through ssh" * through_ssh
    if node.uid not in (0, os.getuid()):
        line += f", for uid {node.uid} alone"
    if node.no_view:
        line += f"; but it runs only programs whose files it has, since {node.no_view}"
    return line


def _await_join(
    login: Login, links: SshLinks, directory: str, since: float, tell: Tell
) -> NodeStatus:
    tell("waiting for it to join")
    name, give_up = node_name(login.destination), time.monotonic() + JOIN_SECONDS
    while time.monotonic() < give_up:
        if (node := _nodes().get(name)) and node.joined > since:
            return node
        if said := installation.failure_cause(login, directory):
            raise Refusal(said)
        time.sleep(0.5)
    if (link := links.get(name)) and (links.trouble(name) or not link.is_direct):
        raise Refusal(links.trouble(name) or f"it has not joined; see {directory}/agent.log there")
    endpoint = ask(StatusQuery(), ClusterStatus).endpoint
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
