"""Whatever happens in whatever order, nothing is granted twice and every possible job runs."""

import random
from collections import Counter

import pytest

from benchmarks.simulation import GB, USERS, Simulation
from spooler.model.site import Queue

REQUESTS = [
    {},
    {"slots": 0},
    {"memory": 6 * GB},
    {"gpus": 1},
    {"slots": 3, "environment": "smp"},
    {"slots": 2, "max_slots": 9, "environment": "spread", "memory": 2 * GB},
    {"slots": 4, "per_node": 2, "consumables": (("matlab", 2),)},
    {"slots": 11},
    {"slots": 50},
    {"whole_nodes": 2},
    {"consumables": (("matlab", 1),), "queues": ("few",)},
    {"requirements": 'Machine == "n1"'},
]


def random_cluster(chance):
    policy = {
        "preempt": chance.sample(["priority", "rank", "fair_share"], chance.randrange(4)),
        "grace": chance.choice([0, 5]),
        "pack": chance.random() < 0.5,
        "consumables": {"matlab": 3},
        "users": {"dan": {"slots": 6}},
        "groups": {"lab": {"factor": 2}},
        "nodes": {"n0": {"rank": chance.choice(["", 'Owner == "cat"', "RequestSlots"])}},
    }
    queues = [Queue("all.q", environments=("smp", "spread")), Queue("few", slots=2, run_time=60)]
    cluster = Simulation(3, policy=policy, queues=queues)
    cluster.add_node("gpu", 2, gpus=2)
    return cluster


def submit_at_random(cluster, chance):
    return cluster.submit(
        user=chance.choice(list(USERS)),
        tasks=chance.choice([1, 1, 3]),
        lasts=chance.uniform(1, 50),
        priority=chance.randrange(3),
        run_time=chance.choice([0, 50]),
        **chance.choice(REQUESTS),
    )


def check(cluster):
    grants = [attempt.grant for attempt in cluster.running.values()]
    for name, node in cluster.nodes.items():
        shares = [(g.queue, share) for g in grants for share in g.shares if share.node == name]
        for kind in "slots", "gpus":
            numbers = [number for _, share in shares for number in getattr(share, kind)]
            assert len(set(numbers)) == len(numbers)
            assert set(numbers) <= set(range(getattr(node.hello.machine, kind)))
        assert sum(share.memory for _, share in shares) <= node.hello.machine.memory
    assert sum(amount for grant in grants for _, amount in grant.consumables) <= 3
    assert cluster.slots_of("dan") <= 6
    for attempt in cluster.running.values():
        needs = cluster.jobs[attempt.id.job].spec.needs
        assert needs.whole_nodes or needs.min_slots <= attempt.grant.slots <= needs.max_slots


@pytest.mark.parametrize("seed", range(20))
def test_random_history_keeps_the_ledger_and_drains(seed):
    chance = random.Random(seed)
    cluster = random_cluster(chance)
    for _ in range(60):
        job = submit_at_random(cluster, chance)
        if chance.random() < 0.1:
            cluster.offer(chance.randint(1, job), 0)
        if chance.random() < 0.1:
            cluster.change(chance.choice(list(cluster.nodes)), drained=chance.choice(["", "x"]))
        cluster.run(chance.uniform(0, 10))
        check(cluster)
        assert cluster.why(chance.randint(1, job))
    for name in cluster.nodes:
        cluster.change(name, drained="")
    while cluster.decide() or cluster.running:
        cluster.run(20)
        check(cluster)
    left = [cluster.jobs[job] for job, ready in cluster.ready.items() if ready]
    could = cluster.scheduler.could_ever_run
    assert [job.id for job in left if could(job.owner, job.group, job.spec.needs)] == []
    assert max(Counter(cluster.evicted).values(), default=1) == 1
