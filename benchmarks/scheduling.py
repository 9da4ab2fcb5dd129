"""The scheduler's own rows, on simulated nodes. `python -m benchmarks.scheduling` prints them."""

import gc
import random
from collections import Counter
from functools import partial
from statistics import median
from time import process_time
from typing import Any

from benchmarks.simulation import GB, MB, USERS, Simulation, site_with

NODES, PENDING, SHAPES = 13_000, 100_000, 100
FACTORS = {"ann": 4, "bob": 3, "cat": 2, "dan": 1}
HOUR = 3600


def shape(number: int) -> dict[str, Any]:
    """A mix of widths, sizes, limits and expressions, each different from all the others."""
    slots = (1, 1, 1, 2, 1, 4, 1, 1, 16, 1)[number % 10]
    return {
        "slots": slots,
        "user": list(USERS)[number % len(USERS)],
        "environment": "" if slots == 1 else "smp" if slots <= 4 else "mpi",
        "memory": (500 + 30 * number) * MB,
        "run_time": HOUR * (number % 3),
        "requirements": f'Arch == "X86_64" && Memory > {300 * number}',
        "rank": "Memory" if number % 7 == 0 else "",
    }


def crowded() -> Simulation:
    """Every slot is busy, and the backlog holds all the shapes in a random order."""
    chance, cluster = random.Random(1), Simulation()
    for number in range(NODES):
        cluster.add_node(f"n{number}", 4, (16, 32, 64)[number % 3] * GB)
    for user in USERS:
        cluster.submit(user=user, tasks=NODES, memory=GB, run_time=HOUR * chance.randrange(3))
    cluster.decide()
    for _ in range(PENDING):
        cluster.submit(**shape(chance.randrange(SHAPES)))
    cluster.decide()
    gc.freeze()
    return cluster


def mixed_workload(nodes: int, hours: int) -> tuple[float, dict[str, float]]:
    """Utilisation and each user's share, after the first quarter of the time."""
    chance = random.Random(1)
    users = {name: {"factor": factor} for name, factor in FACTORS.items()}
    cluster = Simulation(nodes, 8, 32 * GB, policy={"users": users})
    widths = {"ann": (1, 1, 2, 4), "bob": (1, 8, 8, 32), "cat": (1,), "dan": (2, 4, 16)}
    for _ in range(nodes * hours * 15):
        for user in FACTORS:
            slots, limit = chance.choice(widths[user]), chance.choice((600, 1800, HOUR))
            cluster.submit(
                slots,
                user=user,
                lasts=partial(chance.uniform, limit / 2, limit),
                environment="mpi" if slots > 8 else "smp",
                memory=chance.choice((1, 2, 4)) * GB,
                run_time=0 if user == "cat" else limit,
            )
    cluster.run(hours * HOUR / 4)
    used: Counter[str] = Counter()
    samples = hours * 45
    for _ in range(samples):
        cluster.run(60)
        used.update({user: cluster.slots_of(user) for user in FACTORS})
    total = used.total()
    return total / (samples * nodes * 8), {user: used[user] / total for user in FACTORS}


class Scheduling:
    """Times are CPU time."""

    def refill_ms(self) -> float:
        chance, cluster, times = random.Random(2), crowded(), []
        for which in chance.sample(list(cluster.running), 2000):
            cluster.now += 0.05
            before = process_time()
            cluster.end(which)
            if cluster.decide():
                times.append(process_time() - before)
        return 1000 * median(times)

    def pass_ms(self) -> float:
        """After a change of configuration, so that every shape is matched with every node anew."""
        cluster = crowded()
        for which in random.Random(2).sample(list(cluster.running), 200):
            cluster.end(which)
        before = process_time()
        cluster.scheduler.configure(site_with())
        assert cluster.decide()
        return 1000 * (process_time() - before)

    def idle_percent(self) -> float:
        return 100 * (1 - mixed_workload(64, 16)[0])

    def share_error_percent(self) -> float:
        """Of the user who is furthest from the target, as a part of that target."""
        shares, total = mixed_workload(64, 16)[1], sum(FACTORS.values())
        return 100 * max(abs(shares[user] * total / FACTORS[user] - 1) for user in FACTORS)


if __name__ == "__main__":
    for row in "refill_ms", "pass_ms", "idle_percent", "share_error_percent":
        print(f"{row} {getattr(Scheduling(), row)():.3g}", flush=True)
