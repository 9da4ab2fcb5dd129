"""`bpspool node`: brings nodes into the cluster, and takes them out."""

import getpass
import os
import sys
from typing import Annotated

import typer

from nodeagent.protocol.invitation import Invitation
from spooler.admin.session import ask, print_json
from spooler.model.refusal import Refusal
from spooler.model.requests import DrainNodes, InviteNode, RemoveNodes
from spooler.provision.host_names import expand

node = typer.Typer(help="Add and remove compute nodes.", no_args_is_help=True)

_RANGES = "Names, or ranges such as n[01-32]."
Nodes = Annotated[list[str], typer.Argument(metavar="NODE...", help=_RANGES)]
AcceptNew = Annotated[
    bool, typer.Option("--accept-new", help="Trust and record the keys of hosts not seen before.")
]


@node.command()
def add(
    hosts: Annotated[list[str], typer.Argument(metavar="[USER@]HOST...", help=_RANGES)],
    slots: Annotated[int | None, typer.Option(min=0, max=10**5, help="Default: its CPUs.")] = None,
    directory: Annotated[
        str | None, typer.Option(metavar="DIR", help="On each host, it gets DIR/HOST.")
    ] = None,
    accept_new: AcceptNew = False,
) -> None:
    """Copy this build to hosts over SSH, start their agents, and wait until they have joined."""
    from spooler.admin import rollout  # Paramiko takes long to load.

    if directory is not None and not (os.path.isabs(directory) and directory.isprintable()):
        raise Refusal(f"--directory {directory}: write an absolute path")
    rollout.add(expand(hosts), slots, directory, accept_new)


@node.command()
def upgrade(
    hosts: Annotated[
        list[str] | None, typer.Argument(metavar="[[USER@]NODE...]", help="Default: all nodes.")
    ] = None,
    accept_new: AcceptNew = False,
) -> None:
    """Restart added nodes' agents with this build. Their jobs run on."""
    from spooler.admin import rollout

    rollout.upgrade(expand(hosts) if hosts else None, accept_new)


@node.command()
def invite(name: Annotated[str, typer.Argument(help="The node's host name.")]) -> None:
    """Print the node's join file, for `bpspool agent --join`. Keep it secret."""
    invitation = ask(InviteNode(name), Invitation)
    print_json(invitation)
    if invitation.endpoint.startswith("tcp://127.") and sys.stderr.isatty():
        hint = "the spooler listens on loopback; for other hosts, use `bpspool up --listen`"
        print(f"hint: {hint}", file=sys.stderr)


@node.command()
def drain(
    nodes: Nodes, reason: Annotated[str, typer.Option(help="Shown by `bpspool status`.")] = ""
) -> None:
    """Give nodes no new work. What runs there runs on."""
    ask(DrainNodes(expand(nodes), reason or f"drained by {getpass.getuser()}"), type(None))


@node.command()
def resume(nodes: Nodes) -> None:
    """Put nodes back in service, whether a person or a failure took them out."""
    ask(DrainNodes(expand(nodes), ""), type(None))


@node.command()
def remove(
    nodes: Nodes,
    force: Annotated[bool, typer.Option("--force", help="End the tasks that run there.")] = False,
) -> None:
    """Take nodes out of the cluster, and revoke their keys. Their agents then stop."""
    ask(RemoveNodes(expand(nodes), force), type(None))
