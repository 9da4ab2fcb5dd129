"""What migration needs from the rest of the agent: keepers, started inside an attempt's limits."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from nodeagent.protocol.attempt import Permit

VIEW_FD = 5  # A connection to the viewer; native/lib/view.h has the same number.


class StartRefused(Exception):
    """Says in one line why nothing was started."""


class Keepers(Protocol):
    def start_keeper(
        self, permit: Permit, arguments: Sequence[str | bytes], descriptors: Mapping[int, int]
    ) -> int:
        """Starts `keeper ARGUMENTS...` for the permit, and returns its pid, or raises StartRefused.

        `descriptors` maps the keeper's numbers to the agent's, which stay open. Number 3 is taken
        by the record; 0, 1 and 2 are /dev/null unless they are given.
        """

    def must_wait(self, permit: Permit) -> bool:
        """Whether the lease has ended for it, so that the spooler is about to run it again."""

    def start_viewer(
        self,
        permit: Permit,
        arguments: Sequence[str | bytes],
        descriptors: Mapping[int, int],
        lingers: bool,
    ) -> int:
        """The same for `viewer`. One that lingers lets a killed warden tidy up through it."""

    def share_variables(self, permit: Permit) -> dict[bytes, bytes]:
        """OMP_NUM_THREADS, which yields to the user's own, and CUDA_VISIBLE_DEVICES, which not."""

    def share_cpus(self, permit: Permit) -> tuple[int, ...]:
        """The CPUs of the permit's share here; empty if it may use them all."""
