"""`bpspool agent`: reads a join file, and becomes that node's agent."""

import codecs
import os
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from nodeagent.protocol.invitation import Invitation
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.provision.agent_command import agent_command

MAX_JOIN_FILE = 64 << 10
ROOT_AGENTS = Path("/var/lib/bpspool-agent")


def agent(
    join: Annotated[Path, typer.Option(metavar="FILE", help="From `bpspool node invite`.")],
    slots: Annotated[int | None, typer.Option(min=0, max=10**5, help="Default: its CPUs.")] = None,
    directory: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For its state, on a local disk.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="It rotates. Default: standard error.")
    ] = None,
) -> None:
    """Run a node's agent in the foreground. As root it serves every user; otherwise only you."""
    invitation = _read(join)
    home = Home.find()
    folder = ROOT_AGENTS if home.private and os.getuid() == 0 else home.path / "nodes"
    os.umask(0o022)
    directory = directory or folder / invitation.node
    directory.mkdir(parents=True, exist_ok=True)
    argv, _ = agent_command(invitation, directory, slots)
    if log:
        log.open("a").close()
        argv.append(f"--log={log}")
    os.execv(argv[0], argv)


def _read(join: Path) -> Invitation:
    cure = "make one with `bpspool node invite NAME`"
    try:
        with join.open("rb") as file:
            content = file.read(MAX_JOIN_FILE).removeprefix(codecs.BOM_UTF8)
        invitation = msgspec.json.decode(content, type=Invitation)
    except OSError as error:
        raise Refusal(f"{join}: {error.strerror}; {cure}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Refusal(f"{join} is not a join file ({error}); {cure}") from None
    if not invitation.node or invitation.node.startswith(".") or "/" in invitation.node:
        raise Refusal(f"{join} names no node; {cure}")
    return invitation
