"""`bpspool claim`: whole nodes for a program outside the cluster."""

import signal
import sys
from typing import Annotated

import typer

from spooler.admin.session import Json, print_json
from spooler.api import Claim, Client
from spooler.dialects.durations import parse_duration
from spooler.model.refusal import Refusal


def claim(
    requirements: Annotated[
        str,
        typer.Argument(
            metavar="[EXPRESSION]",
            show_default=False,
            help="What the nodes must be, in ClassAd syntax: 'Memory > 8000'.",
        ),
    ] = "",
    count: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**6, help="How many nodes, all at once.")
    ] = 1,
    rank: Annotated[
        str, typer.Option(metavar="EXPRESSION", help="Prefer nodes for which this is higher.")
    ] = "",
    lease: Annotated[
        str,
        typer.Option(metavar="TIME", help="The claim ends after this long, unless it is renewed."),
    ] = "1h",
    timeout: Annotated[
        float | None,
        typer.Option(min=0, max=1e9, metavar="SECONDS", help="Give up waiting after this long."),
    ] = None,
    renew: Annotated[
        int | None,
        typer.Option(metavar="ID", min=1, max=2**62, help="Start this claim's lease afresh."),
    ] = None,
    release: Annotated[
        int | None, typer.Option(metavar="ID", min=1, max=2**62, help="End this claim.")
    ] = None,
    json: Json = False,
) -> None:
    """Reserve whole nodes for work that you start yourself.

    It waits until the nodes are free, and prints the claim's id and their names. No job runs there
    until the claim is released or its lease has run out.
    """
    client = Client()
    if renew or release:
        if (renew and release) or (requirements, count, rank, lease, timeout) != _DEFAULTS:
            raise Refusal("--renew and --release each stand alone; give nothing else with one")
        (Claim.renew if renew else Claim.release)(Claim(client, renew or release or 0))
        return
    seconds = parse_duration(lease)
    for number in (signal.SIGTERM, signal.SIGHUP):  # As with Ctrl-C, the claim is withdrawn.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        held = client.claim(
            _escaped(requirements), count=count, rank=_escaped(rank), lease=seconds, timeout=timeout
        )
    except TimeoutError:
        raise Refusal(
            f"no such nodes were free within {timeout:g} s; wait longer, or ask for others"
        ) from None
    if json:
        print_json({"id": held.id, "nodes": held.nodes})
    else:
        print(held.id, *held.nodes)


_DEFAULTS = ("", 1, "", "1h", None)


def _escaped(expression: str) -> str:
    """On a command line a backslash is itself, except before a quote."""
    return expression.replace("\\", "\\\\").replace('\\\\"', '\\"')
