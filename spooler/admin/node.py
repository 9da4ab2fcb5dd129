"""`bpspool node`: brings nodes into the cluster, and takes them out."""

import getpass
import os
import re
import sys
from typing import Annotated

import typer

from nodeagent.protocol.invitation import Invitation
from spooler.admin.session import ask, print_json
from spooler.dialects.text import parse_size
from spooler.model.description import Value, checked
from spooler.model.refusal import Refusal
from spooler.model.requests import DescribeNodes, DrainNodes, InviteNode, RemoveNodes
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
    slots: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=10**5, help="The CPUs that each offers; by default all."
        ),
    ] = None,
    directory: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep bpspool's files in DIR/HOST there.")
    ] = None,
    accept_new: AcceptNew = False,
) -> None:
    """Make machines that you can reach with ssh into nodes.

    It copies bpspool to each host, starts an agent there, which runs the programs, and waits until
    that has joined. A host needs Linux and python3, and ssh must ask for nothing.
    """
    from spooler.admin import rollout  # It takes long to load.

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
    """Send the installed bpspool to the nodes that were added.

    It restarts their agents. Jobs run on, unless the changelog says that the agents' protocol has
    changed.
    """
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
def describe(
    words: Annotated[
        list[str],
        typer.Argument(metavar="NODE... [ATTRIBUTE=VALUE...]", help="Such as lab1 Cpus=8 Os=sles."),
    ],
) -> None:
    """Make machines known that have no agent.

    `bpspool claim` can then choose them by the attributes that you give.
    """
    names = [word for word in words if "=" not in word]
    if not names:
        raise Refusal("no machine is named; write `bpspool node describe NODE ATTRIBUTE=VALUE`")
    pairs = (word.partition("=") for word in words if "=" in word)
    attributes = {name: _value(name, text) for name, _, text in pairs}
    ask(DescribeNodes(expand(names), dict(checked(attributes))), type(None))


def _value(name: str, text: str) -> Value:
    if quoted := re.fullmatch(r'"(.*)"', text):
        return quoted[1]
    if re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d{1,30})?", text, re.ASCII):
        return float(text) if "." in text else int(text)
    if name.lower() == "memory":
        return parse_size(text) >> 20
    return {"true": True, "false": False}.get(text.lower(), text)


@node.command()
def drain(
    nodes: Nodes,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown by `bpspool status`.")] = "",
) -> None:
    """Give nodes no new work. What runs there runs on."""
    ask(DrainNodes(expand(nodes), reason or f"drained by {getpass.getuser()}"), type(None))


@node.command()
def resume(nodes: Nodes) -> None:
    """Put drained nodes back in service.

    This works whether a person or a failure took them out.
    """
    ask(DrainNodes(expand(nodes), ""), type(None))


@node.command()
def remove(
    nodes: Nodes,
    force: Annotated[
        bool, typer.Option("--force", help="End its tasks, and wait for that.")
    ] = False,
) -> None:
    """Take nodes out of the cluster, and revoke their keys. Their agents then stop."""
    ask(RemoveNodes(expand(nodes), force), type(None))
