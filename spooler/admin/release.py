"""`bpspool release`, which unlike the dialects' commands can take a whole tree."""

from spooler.admin.session import Tree, WholeJobs
from spooler.api import Client


def release(jobs: WholeJobs, tree: Tree = False) -> None:
    """Let held jobs start.

    This also clears a job's error state, so that it is tried again.
    """
    Client().release(*jobs, tree=tree)
