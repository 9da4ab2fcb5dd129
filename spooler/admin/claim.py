"""`bpspool claim`: whole nodes for a program outside the cluster."""

import signal
import sys
from typing import Annotated

import typer

from spooler.admin.session import Json, print_json
from spooler.api import Claim, Client
from spooler.dialects.text import parse_duration
from spooler.model.refusal import Refusal

Id = Annotated[int | None, typer.Option(metavar="ID", min=1, max=2**62)]


def claim(
    requirements: Annotated[str, typer.Argument(metavar="[EXPRESSION]", show_default=False)] = "",
    count: Annotated[int, typer.Option(min=1, max=10**6, help="Nodes, all at once.")] = 1,
    rank: Annotated[str, typer.Option(metavar="EXPRESSION", help="Higher is better.")] = "",
    lease: Annotated[str, typer.Option(metavar="TIME", help="It ends unless renewed.")] = "1h",
    timeout: Annotated[float | None, typer.Option(min=0, max=1e9, metavar="SECONDS")] = None,
    renew: Id = None,
    release: Id = None,
    json: Json = False,
) -> None:
    """Wait for whole nodes that meet a ClassAd expression, and print the claim's id and nodes."""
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
