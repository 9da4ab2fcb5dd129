"""Decaying usage by user and group, and whose turn it makes it."""

from dataclasses import dataclass

from msgspec import Struct

from spooler.model.policy import Allowance, Policy
from spooler.schedule.ledger import Tally

# Past usage alone would hand the whole cluster to one user at a time; present usage alone has no
# memory. This is the weight of the present.
PRESENT = 0.05
NEGLIGIBLE = 1e-6


class UsageSnapshot(Struct, frozen=True):
    time: float = 0
    averages: tuple[tuple[str, str, float], ...] = ()  # Kind, name and slots.


@dataclass(slots=True)
class Account:
    running: int = 0
    average: float = 0  # Slots in use, with the past fading by the half-life.
    time: float = 0


class FairShare:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.accounts: dict[Tally, Account] = {}

    def allowance(self, who: Tally) -> Allowance:
        named = self.policy.users if who.kind == "user" else self.policy.group_shares
        return named.get(who.name) or named.get("*") or _EQUAL

    def account(self, who: Tally, now: float) -> Account:
        account = self.accounts.get(who)
        if account is None:
            account = self.accounts[who] = Account(time=now)
        elif now > account.time:
            kept = 0.5 ** ((now - account.time) / self.policy.half_life)
            account.average = account.average * kept + account.running * (1 - kept)
            account.time = now
        return account

    def burden(self, who: Tally, now: float) -> float:
        """Whoever has the lowest goes next."""
        account = self.account(who, now)
        usage = account.average * (1 - PRESENT) + account.running * PRESENT
        return usage / self.allowance(who).factor

    def snapshot(self, now: float) -> UsageSnapshot:
        averages = ((*who, self.account(who, now).average) for who in self.accounts)
        return UsageSnapshot(now, tuple(row for row in averages if row[2] > NEGLIGIBLE))

    def restore(self, snapshot: UsageSnapshot) -> None:
        for kind, name, average in snapshot.averages:
            account = self.accounts.setdefault(Tally(kind, name), Account())
            account.average, account.time = average, snapshot.time


_EQUAL = Allowance()
