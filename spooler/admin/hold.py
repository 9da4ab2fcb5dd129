"""`bpspool hold`, which unlike the dialects' commands can take a whole tree."""

from spooler.admin.session import JobIds, Tree
from spooler.api import Client


def hold(jobs: JobIds, tree: Tree = False) -> None:
    """Keep jobs from starting further tasks."""
    Client().hold(*jobs, tree=tree)
