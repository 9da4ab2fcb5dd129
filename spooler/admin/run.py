"""`bpspool run`: reads its options, and then becomes the small C client, which does the waiting."""

from typing import Annotated

import msgspec
import typer
from msgspec.structs import replace

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.rule_file import (
    MAX_RETRIES,
    RuleError,
    make_need_rule,
    make_rule,
    parse_size,
)
from spooler.admin import detaching
from spooler.admin.run_client import become_client, watch, words_to_run
from spooler.connection import Connection
from spooler.dialects.durations import parse_duration
from spooler.home import Home
from spooler.model.job import Placement
from spooler.model.refusal import Refusal
from spooler.model.requests import RunOptions

Patterns = list[str] | None
Count = int | None


def run(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="SCRIPT [ARGS]...", help="The script or program, and its own arguments."
        ),
    ],
    slots: Annotated[
        Count,
        typer.Option(
            metavar="N",
            min=1,
            max=10**6,
            help="Hold this many slots from start to end; no program then waits.",
        ),
    ] = None,
    max_slots: Annotated[
        Count,
        typer.Option(metavar="N", min=1, max=10**6, help="Use at most this many slots at once."),
    ] = None,
    need: Annotated[
        Patterns,
        typer.Option(
            metavar="'PATTERN mem=30G'",
            help="Set memory (mem), cores (cpus) or gpus aside for such programs.",
        ),
    ] = None,
    mem: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The memory that each heavy program needs, such as 4G."),
    ] = None,
    gpus: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=4096, help="The GPUs that each heavy program needs."),
    ] = 0,
    time: Annotated[
        str | None, typer.Option(metavar="H:M:S", help="End the whole job after this long.")
    ] = None,
    placement: Annotated[
        Placement | None,
        typer.Option(
            help="Run the script here and move its heavy programs (auto), or run all of it on "
            "the master or on one node."
        ),
    ] = None,
    stay: Annotated[
        Patterns, typer.Option(metavar="PATTERN", help="Keep such programs with the script.")
    ] = None,
    move: Annotated[
        Patterns, typer.Option(metavar="PATTERN", help="Treat such programs as heavy.")
    ] = None,
    retry: Annotated[
        Count,
        typer.Option(
            min=0,
            max=MAX_RETRIES,
            metavar="N",
            help="Run a program again, up to N times, if its node is lost or runs out of memory.",
        ),
    ] = None,
    pause_on_failure: Annotated[
        bool,
        typer.Option(
            "--pause-on-failure",
            help="Have the script wait at a failed program, until `bpspool retry`.",
        ),
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id and return; see `bpspool logs`.")
    ] = False,
) -> None:
    """Run a script, with its heavy programs on compute nodes.

    The script runs with this directory, environment and terminal, and its exit status is this
    command's. Every program that it starts is heavy, except shells and small tools such as cp and
    grep. A heavy program moves to a node and takes a slot there, which is one CPU. It waits if no
    slot is free.

    A PATTERN is a program's name or path, and may have * and ?. Options that take one may be
    repeated. `bpspool trace` shows what ran where.
    """
    try:
        memory = 0 if mem is None else parse_size(mem, "--mem")
        rules = [make_need_rule(text, "--need") for text in need or ()]
        rules += [make_rule(pattern, True, "--move") for pattern in move or ()]
        rules += [make_rule(pattern, False, "--stay") for pattern in stay or ()]
    except RuleError as error:
        raise Refusal(str(error)) from None
    if retry is not None:
        rules.append(Rule("*", True, "--retry", retries=retry))
    if pause_on_failure:
        rules.append(Rule("*", True, "--pause-on-failure", awaits_repair=True))
    argv = words_to_run(command)
    asked = max_slots or 0, memory, gpus, 0 if time is None else _seconds(time)
    options = RunOptions(slots or 0, placement, tuple(rules), Home.find().private, *asked)
    Connection().start_if_private()
    link: int | None
    if detach:
        link, log = detaching.detach()
        options = replace(options, log=bytes(log))
    else:
        link = watch(options.slots or options.max_slots)
    options = replace(options, prints_id=link is not None)
    become_client(msgspec.json.encode(options), command[0], argv, link)


def _seconds(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except Refusal as refusal:
        raise Refusal(f"--time: {refusal}") from None
    if not seconds:
        raise Refusal("--time: a limit of 0 would end the job at once; drop it, or raise it")
    return seconds
