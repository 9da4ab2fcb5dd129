"""`bpspool node`: brings nodes into the cluster, and takes them out."""

import sys
from typing import Annotated

import typer

from nodeagent.protocol.invitation import Invitation
from spooler.admin.session import ask, print_json
from spooler.model.requests import InviteNode

node = typer.Typer(help="Add and remove compute nodes.", no_args_is_help=True)


@node.command()
def invite(name: Annotated[str, typer.Argument(help="The node's host name.")]) -> None:
    """Print the node's join file, for `bpspool agent --join`. Keep it secret."""
    invitation = ask(InviteNode(name), Invitation)
    print_json(invitation)
    if invitation.endpoint.startswith("tcp://127.") and sys.stderr.isatty():
        hint = "the spooler listens on loopback; for other hosts, use `bpspool up --listen`"
        print(f"hint: {hint}", file=sys.stderr)
