"""`bpspool web`: a live page of the nodes and the jobs."""

import os
import secrets
import socket
from importlib import import_module
from typing import Annotated

import typer

from spooler.api import Client
from spooler.model.refusal import Refusal


def web(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; by default a free one.")
    ] = 0,
) -> None:
    """Serve a live, read-only page of the nodes and the jobs.

    It prints the page's address, and listens on this machine alone until Ctrl-C. Whoever has the
    address sees what you may see.
    """
    Client().nodes()  # With no spooler, say so here.
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Refusal(f"cannot listen on port {port}: {cause}; choose another --port") from None
    port, secret = listener.getsockname()[1], secrets.token_urlsafe(24)
    print(f"http://127.0.0.1:{port}/{secret}/", flush=True)
    forward = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
    typer.echo(f"From another machine, first run: {forward}", err=True)
    import_module("spooler.web.server").serve(listener, secret)  # Too slow to load for --help.
