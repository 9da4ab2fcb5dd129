"""`bpspool cancel`, which unlike the dialects' commands can take a whole tree."""

from spooler.admin.session import Tree, WholeJobs
from spooler.api import Client


def cancel(jobs: WholeJobs, tree: Tree = False) -> None:
    """Delete jobs, and kill what they run."""
    Client().cancel(*jobs, tree=tree)
