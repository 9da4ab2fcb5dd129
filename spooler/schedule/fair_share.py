"""Decaying usage by user and group, and whose turn it makes it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from msgspec import Struct

from spooler.model.policy import Allowance, Policy
from spooler.model.snapshot import UsageSnapshot
from spooler.schedule.ledger import Tally

# Past usage alone would hand the whole cluster to one user at a time; present usage alone has no
# memory. This is the weight of the present.
PRESENT = 0.025
NEGLIGIBLE = 1e-6


class ShareRow(Struct, frozen=True):
    kind: str  # "group" or "user".
    name: str
    group: str  # The one that a user shares within, if any.
    factor: float
    target: float  # Its part of the cluster, among those who now run or wait.
    share: float  # Its part of the recent usage.
    usage: float  # Slots, averaged with the half-life.
    running: int  # Slots.
    waiting: int
    quota: int | None


@dataclass(slots=True)
class ShareAccount:
    running: int = 0
    average: float = 0  # Slots in use, with the past fading by the half-life.
    time: float = 0


class FairShare:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.accounts: dict[Tally, ShareAccount] = {}

    def change_policy(self, policy: Policy, now: float) -> None:
        self.accounts = {who: self.account(who, now) for who in self.accounts}
        self.policy = policy

    def allowance(self, who: Tally) -> Allowance:
        named = self.policy.users if who.kind == "user" else self.policy.group_shares
        return named.get(who.name) or named.get("*") or _EQUAL

    def account(self, who: Tally, now: float) -> ShareAccount:
        """As it stands at `now`. The stored one is left as it is."""
        account = self.accounts.get(who)
        if account is None:
            return ShareAccount(time=now)
        if now <= account.time:
            return account
        kept = 0.5 ** ((now - account.time) / self.policy.half_life)
        average = account.average * kept + account.running * (1 - kept)
        return ShareAccount(account.running, average, now)

    def weighted_usage(self, who: Tally, now: float) -> float:
        """Whoever has the lowest goes next."""
        account = self.account(who, now)
        usage = account.average * (1 - PRESENT) + account.running * PRESENT
        return usage / self.allowance(who).factor

    def charge(self, tallies: dict[Tally, int], sign: int, now: float) -> None:
        for who, slots in tallies.items():
            if who.kind in ("user", "group"):
                account = self.accounts[who] = self.account(who, now)
                account.running += sign * slots

    def rows(
        self, waiting: Counter[Tally], groups: dict[Tally, Tally], now: float
    ) -> list[ShareRow]:
        """`groups` gives the group of each user who has one."""
        accounts = {who: self.account(who, now) for who in sorted({*self.accounts, *waiting})}
        active = [who for who, account in accounts.items() if account.running or waiting[who]]
        factors: defaultdict[Tally | None, float] = defaultdict(float)
        for who in active:
            factors[groups.get(who)] += self.allowance(who).factor

        def target(who: Tally | None) -> float:
            if who is None or who not in active:
                return float(who is None)
            return self.allowance(who).factor / factors[groups.get(who)] * target(groups.get(who))

        total = sum(account.average for who, account in accounts.items() if who.kind == "user")
        return [
            ShareRow(
                who.kind,
                who.name,
                groups[who].name if who in groups else "",
                self.allowance(who).factor,
                target(who),
                account.average / total if total else 0,
                account.average,
                account.running,
                waiting[who],
                self.allowance(who).slots,
            )
            for who, account in accounts.items()
            if who in active or account.average
        ]

    def snapshot(self, now: float) -> UsageSnapshot:
        averages = ((*who, self.account(who, now).average) for who in self.accounts)
        return UsageSnapshot(now, tuple(row for row in averages if row[2] > NEGLIGIBLE))

    def restore(self, snapshot: UsageSnapshot) -> None:
        for kind, name, average in snapshot.averages:
            account = self.accounts.setdefault(Tally(kind, name), ShareAccount())
            account.average, account.time = average, snapshot.time


_EQUAL = Allowance()
