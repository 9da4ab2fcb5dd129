"""The files that tell MPI launchers a job's nodes. Without them, ranks would start on the master.

They lie in the attempt's scratch directory. But most jobs have one slot, and making and removing
two files would be a tenth of a trivial task's cost; so agents keep those for good.
"""

from collections.abc import Sequence

from nodeagent.protocol.attempt import Share

OPEN_MPI = "bpspool-openmpi.hosts"
HYDRA = "bpspool-hydra.hosts"
_LINES = {OPEN_MPI: "{} slots={}\n", HYDRA: "{}:{}\n"}


def contents(slots_by_node: Sequence[tuple[str, int]]) -> dict[str, bytes]:
    return {
        name: "".join(line.format(*row) for row in slots_by_node).encode()
        for name, line in _LINES.items()
    }


def are_kept(shares: Sequence[Share]) -> bool:
    return len(shares) == 1 and len(shares[0].slots) == 1


def kept_folder(node: str) -> str:
    """In the directories of that node's agent and of the master's."""
    return f"hosts/{node}"
