"""`bpspool agent`: reads a join file, and becomes that node's agent."""

import os
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from nodeagent.protocol.invitation import Invitation
from nodeagent.protocol.layout import FOR_LOGINS
from nodeagent.protocol.text import NotText, decode
from spooler import validation
from spooler.admin.up import EndOldTasks
from spooler.home import ROOT_AGENTS, Home
from spooler.model.refusal import Refusal
from spooler.provision.agent_command import END_OLD_TASKS, agent_command
from spooler.store.identity import is_key_pair

MAX_JOIN_FILE = 64 << 10


def agent(
    join: Annotated[
        Path, typer.Option(metavar="FILE", help="The file that `bpspool node invite` printed.")
    ],
    slots: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=10**5, help="The CPUs to offer; by default all."),
    ] = None,
    directory: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For its state, on a local disk.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Log here, not to standard error.")
    ] = None,
    end_old_tasks: EndOldTasks = False,
) -> None:
    """Run a node's agent in the foreground.

    The agent joins the cluster, and starts programs on this machine. As root it serves every user,
    and otherwise only you. `bpspool node add` starts one for you over ssh.
    """
    invitation = _read(join)
    home = Home.find()
    folder = ROOT_AGENTS if home.private and os.getuid() == 0 else home.path / "nodes"
    os.umask(0o022)
    directory = directory or folder / invitation.node
    directory.mkdir(parents=True, exist_ok=True)
    _make_known(home.agent_link(roots=os.getuid() == 0), directory.absolute() / FOR_LOGINS)
    argv, _ = agent_command(invitation, directory, slots)
    if end_old_tasks:
        argv.append(END_OLD_TASKS)
    if log:
        log.open("a").close()
        argv.append(f"--log={log}")
    os.execv(argv[0], argv)


def _make_known(link: Path, target: Path) -> None:
    fresh = link.with_name(f".{link.name}.{os.getpid()}")
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        fresh.symlink_to(target)
        fresh.replace(link)
    except OSError as error:
        cause = f"cannot make {link} ({error.strerror})"
        print(f"bpspool: {cause}, so only jobs can give commands here", file=sys.stderr)


def _read(join: Path) -> Invitation:
    cure = "make one with `bpspool node invite NAME`"
    try:
        with join.open("rb") as file:
            content = file.read(MAX_JOIN_FILE + 1)
        if len(content) > MAX_JOIN_FILE:
            raise Refusal(f"one has {MAX_JOIN_FILE >> 10} kB at most")
        invitation: Invitation = validation.convert(
            msgspec.json.decode(decode(content)), Invitation
        )
    except OSError as error:
        raise Refusal(f"{join}: {error.strerror}; {cure}") from None
    except (NotText, Refusal) as error:
        raise Refusal(f"{join} is not a join file ({error}); {cure}") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        cause = "it is cut short, or was changed on its way"
        raise Refusal(f"{join} is not a join file ({cause}); copy it again, or {cure}") from None
    if not invitation.node or invitation.node.startswith(".") or "/" in invitation.node:
        raise Refusal(f"{join} names no node; {cure}")
    if not is_key_pair(invitation.public_key, invitation.secret_key):
        raise Refusal(f"{join}: the node's key is damaged; {cure}")
    return invitation
