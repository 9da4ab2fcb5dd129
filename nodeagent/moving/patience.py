"""How long each end of a moved program outlasts the other's silence."""

from nodeagent.moving.messages import Ask
from nodeagent.protocol.attempt import Permit
from nodeagent.protocol.pings import SILENT_PINGS, ping_interval

# The spooler runs a rerunnable attempt again once its node's lease has ended, and its script
# should not see a failure first.
_RERUNNABLE_LEASES = 3
_KILLING_SECONDS = 2
# A step that is paused while the master is down needs its view when it goes on. So a view's server
# and its ghost give up only on an agent's word, or with their attempt.
_VIEW_SECONDS = 1e9


def keeper_patience(lease: float, permit: Permit | None) -> float:
    """After this many seconds with no word from its origin, a node ends a program."""
    return lease * (_RERUNNABLE_LEASES if permit and permit.rerunnable else 1)


def lone_keeper_patience(lease: float, permit: Permit, ask: Ask | None = None) -> float:
    """A keeper's own limit, for when its agent is dead, or has restarted and counts anew."""
    if ask and ask.service and ask.command == b"view_server":
        return _VIEW_SECONDS
    return keeper_patience(lease, permit) + ping_interval(lease)


def ghost_patience(lease: float, permit: Permit, on_master: bool, ask: Ask | None = None) -> float:
    """Longer, so that the program has surely ended: its node may have noticed the cut later.

    From one node to another, the news crosses two links, and each may be late.
    """
    noticing = (1 if on_master else 2) * (SILENT_PINGS + 1) * ping_interval(lease)
    return lone_keeper_patience(lease, permit, ask) + noticing + _KILLING_SECONDS
