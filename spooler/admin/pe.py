"""`bpspool pe`: lets an admin try a parallel environment."""

import subprocess
import tempfile
from typing import Annotated

import typer

from spooler.connection import Connection
from spooler.home import CLIENT

pe = typer.Typer(
    help="Try a parallel environment, as defined for `qsub -pe`.", no_args_is_help=True
)


@pe.command()
def test(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The environment, as for `qsub -pe`.")
    ],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What the job runs.")
    ] = None,
    slots: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**6, help="The job's CPUs; by default 2."),
    ] = None,
) -> None:
    """Run one job in a parallel environment.

    It shows the output, status and time of each of the environment's scripts. A failure closes no
    queue.
    """
    Connection().start_if_private()
    with tempfile.TemporaryDirectory(prefix="bpspool-pe-", ignore_cleanup_errors=True) as outputs:
        argv = ["bpspool-pe-test", name, str(slots or 0), outputs, *(command or ())]
        status = subprocess.run(argv, executable=CLIENT).returncode
    raise typer.Exit(status if status >= 0 else 128 - status)
