"""`bpspool pilot`: has the spooler get its nodes as jobs of the site's own scheduler."""

import os
import shlex
import sys
from datetime import timedelta
from typing import Annotated

import typer

from nodeagent.protocol.text import printable
from spooler.admin.run_client import undo_python
from spooler.admin.session import Json, ask, print_json, table
from spooler.dialects.durations import parse_duration
from spooler.model.pilot import MOST_PILOTS, PilotOptions
from spooler.model.refusal import Refusal
from spooler.model.requests import (
    AddPilots,
    ClusterStatus,
    PilotsAdded,
    PilotsQuery,
    PilotStatus,
    RemovePilots,
    SourceStatus,
    StatusQuery,
)
from spooler.provision.sites import SCHEDULERS, find_access, scheduler_named

pilot = typer.Typer(help="Get nodes from a Slurm or Grid Engine cluster.", no_args_is_help=True)


@pilot.command()
def add(
    scheduler: Annotated[
        str, typer.Argument(metavar="|".join(SCHEDULERS), help="The site's scheduler.")
    ],
    options: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- SITE OPTIONS]",
            help="For the site's sbatch or qsub; they describe one pilot.",
        ),
    ] = None,
    max_pilots: Annotated[
        int,
        typer.Option(
            min=1,
            max=MOST_PILOTS,
            metavar="N",
            help="The most at one time, queued and running together.",
        ),
    ] = 4,
    idle: Annotated[
        str, typer.Option(metavar="TIME", help="A pilot leaves after this long without work.")
    ] = "5m",
    name: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The source's name; by default the scheduler's.",
            show_default=False,
        ),
    ] = "",
) -> None:
    """Get nodes from the site's scheduler whenever work waits.

    A pilot is a job of the site's that runs a bpspool agent, and so is a node for as long as it
    lasts. This command makes a source, which submits pilots with the options that you give, and
    lets idle ones go. For example:

    \b
      bpspool pilot add slurm -- -p batch -c 16 --mem 64G -t 4:00:00
    """
    site, words = scheduler_named(scheduler), tuple(options or ())
    if os.environ.get("BPSPOOL_AGENT"):
        raise Refusal("a job's environment is not the site's; give this command outside a job")
    if not all(text.isprintable() for text in (name, *words)):
        raise Refusal("an option has a control character or bytes that are not UTF-8; remove them")
    site.options(words)
    settings = PilotOptions(scheduler, words, max_pilots, _idle_seconds(idle))
    access = find_access(site, undo_python(), os.getcwdb())
    added = ask(AddPilots(name, settings, access), PilotsAdded)
    _say(f"bpspool: {added.name} gets pilots from {site.title} when work waits, up to {max_pilots}")
    if added.objection:
        _say(f"warning: {site.title} would reject one now: {added.objection}")
        _say(f"hint: to give other options, first run `bpspool pilot remove {added.name}`")
    if added.on_loopback:
        _say("warning: the spooler was told to listen on loopback, which other hosts cannot reach")


def _idle_seconds(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except Refusal as error:
        raise Refusal(f"--idle: {error}") from None
    if seconds < 1:
        raise Refusal(f"--idle {text}: a pilot needs time to be given work; write 1s or more")
    return seconds


@pilot.command("list")
def show(json: Json = False) -> None:
    """Show the pilots, and what the site last said.

    They are grouped by source, which is what one `bpspool pilot add` has made.
    """
    sources = ask(PilotsQuery(), list[SourceStatus])
    if json:
        print_json(sources)
        return
    for source in sources:
        limits = f"--max-pilots {source.max_pilots} --idle {source.idle:g}s"
        options = shlex.join(source.options)
        print(printable(f"{source.name}: {source.scheduler} {limits} -- {options}".rstrip()))
        if source.message:
            retry = f"; the next try is in {source.retry_in + 0.5:.0f} s" * (source.retry_in > 0)
            print(f"  {printable(source.message)}{retry}")
    if rows := [_row(each) for source in sources for each in source.pilots]:
        print(table(("PILOT", "STATE", "SITE JOB", "HOST", "SLOTS", "TIME LEFT", "NOTE"), rows))
    if not sources:
        _say("bpspool: there is no source of pilots; `bpspool pilot add` makes one")


def _row(each: PilotStatus) -> tuple[str, ...]:
    left = "-" if each.time_left is None else str(timedelta(seconds=int(each.time_left)))
    slots = f"{each.slots_used}/{each.slots}" if each.slots else "-"
    site_job, host = each.site_job or "-", printable(each.host) or "-"
    return each.node, each.state, site_job, host, slots, left, printable(each.message)


@pilot.command()
def remove(
    name: Annotated[str, typer.Argument(help="As `bpspool pilot list` shows it.")],
    force: Annotated[bool, typer.Option("--force", help="End the tasks that run there.")] = False,
) -> None:
    """End a source's pilots, and submit no more."""
    if leftovers := ask(RemovePilots(printable(name), force), list[str]):
        raise Refusal("; ".join(leftovers))
    status = ask(StatusQuery(), ClusterStatus)
    if not any(node.slots for node in status.nodes) and not ask(PilotsQuery(), list[SourceStatus]):
        _say("hint: jobs now wait for a new source, or for `bpspool down; bpspool up --slots N`")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)
