"""`bpspool retry`: the owner's word on a failed program at which a script waits."""

from typing import Annotated

import typer

from spooler.admin.session import JobId, ask
from spooler.model.requests import RetryPrograms


def retry(
    job: JobId,
    skip: Annotated[
        bool, typer.Option("--skip", help="Give the script the failed status, and go on.")
    ] = False,
) -> None:
    """Run a paused job's failed program again.

    Under `bpspool run --pause-on-failure` the script waits at a program that has failed. Mend the
    cause first; `bpspool why` names the program.
    """
    lines = ask(RetryPrograms(job, skip), list[str])
    print(f"Job {job} {'goes on past' if skip else 'runs again'}:", *lines, sep="\n  ")
