"""`bpspool release`, which unlike the dialects' commands can take a whole tree."""

from spooler.admin.session import JobIds, Tree
from spooler.api import Client


def release(jobs: JobIds, tree: Tree = False) -> None:
    """Let held jobs start."""
    Client().release(*jobs, tree=tree)
