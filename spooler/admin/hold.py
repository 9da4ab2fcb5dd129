"""`bpspool hold`, which unlike the dialects' commands can take a whole tree."""

from spooler.admin.session import Tree, WholeJobs
from spooler.api import Client


def hold(jobs: WholeJobs, tree: Tree = False) -> None:
    """Keep jobs from starting further tasks.

    What already runs goes on. `bpspool release` ends the hold.
    """
    Client().hold(*jobs, tree=tree)
