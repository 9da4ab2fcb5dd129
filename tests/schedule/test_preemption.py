"""Victims go only when the whole job can then start, and what they free is kept for it."""

import random
from collections import Counter
from functools import partial

import pytest
from msgspec.structs import replace

from benchmarks.simulation import GB, MB, Simulation

BY_PRIORITY = {"preempt": ["priority"], "grace": 20}


def full(nodes=3, policy=BY_PRIORITY, **request):
    cluster = Simulation(nodes, policy=policy)
    cluster.submit(tasks=100, **request)
    cluster.run(5)
    return cluster


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("user", ["ann", "bob"])
def test_parallel_job_starts_within_the_grace_and_no_victim_is_evicted_twice(seed, user):
    chance, cluster = random.Random(seed), Simulation(6, 4, 48 * GB, policy=BY_PRIORITY)
    for _ in range(200):
        cluster.submit(memory=10 * GB, priority=-10, lasts=partial(chance.uniform, 30, 600))
    cluster.run(100)
    asked = cluster.now
    job = cluster.submit(12, per_node=3, memory=35_840 * MB // 3, user=user, lasts=300)
    cluster.decide()
    victims = list(cluster.evicted)
    for early in chance.sample(victims, 5):
        cluster.run(1)
        if early in cluster.running:
            cluster.end(early)
    cluster.run(16)
    assert cluster.started[job] <= asked + 20 + 1
    assert list(cluster.layout(job).values()) == [3, 3, 3, 3]
    cluster.run(1000)
    assert cluster.evicted == victims
    assert len({victim.job for victim in victims}) == len(victims) == 12


def test_preemption_is_off_by_default():
    cluster = full(policy={})
    cluster.submit(priority=100)
    cluster.run(100)
    assert cluster.evicted == []


def test_nobody_is_evicted_unless_the_whole_job_could_start():
    cluster = Simulation(3, policy=BY_PRIORITY)
    cluster.submit(priority=5)
    cluster.submit(rerunnable=False)
    cluster.submit(tasks=50)
    cluster.decide()
    cluster.submit(11, priority=5)
    cluster.run(100)
    assert cluster.evicted == []


def test_only_the_lowest_and_fewest_are_evicted():
    cluster = Simulation(1, policy=BY_PRIORITY)
    cluster.submit(priority=-9)
    cluster.submit(priority=-1, memory=8 * GB)
    hog = cluster.submit(2, priority=-5, memory=4 * GB)
    cluster.decide()
    cluster.submit(memory=8 * GB)
    cluster.run(30)
    assert [victim.job for victim in cluster.evicted] == [hog]


@pytest.mark.parametrize(("width", "victims"), [(1, 6), (4, 2)])
def test_tasks_of_an_array_evict_side_by_side(width, victims):
    cluster = full(slots=width)
    cluster.submit(tasks=6, priority=1, user="bob")
    cluster.run(20)
    assert (cluster.slots_of("bob"), len(cluster.evicted)) == (6, victims)


def test_preemption_for_a_deleted_job_is_given_up():
    cluster = full()
    job = cluster.submit(4, priority=1)
    cluster.decide()
    cluster.offer(job, 0)
    cluster.run(20)
    assert (len(cluster.evicted), len(cluster.running)) == (4, 12)


def test_job_looks_elsewhere_when_the_node_that_it_evicted_from_fails():
    cluster = full()
    job = cluster.submit(4, environment="smp", priority=1)
    cluster.decide()
    cluster.change(cluster.running[cluster.evicted[0]].host, up=False)
    cluster.run(20)
    assert job in cluster.started


def test_restart_during_the_grace_evicts_nobody_else():
    before, after = full(), Simulation(3, policy=BY_PRIORITY)
    before.submit(4, environment="smp", priority=1)
    before.decide()
    low, job = after.submit(tasks=100), after.submit(4, environment="smp", priority=1)
    for attempt in before.running.values():
        after.start(low, attempt.grant)
        after.history[-1].failure = attempt.failure
    started = after.decide()
    for attempt in [each for each in after.history if each.failure]:
        after.end(attempt.id)
        started += after.decide()
    assert (started, after.evicted) == ([job], [])


def test_running_job_whose_priority_is_lowered_becomes_a_victim():
    cluster = full(1)
    job = cluster.submit(user="bob")
    cluster.jobs[1].spec = replace(cluster.jobs[1].spec, priority=-1)
    cluster.offer(1, cluster.ready[1])
    cluster.run(20)
    assert job in cluster.started


def test_node_rank_evicts_only_on_the_node_that_prefers_the_job():
    cluster = full(policy={"preempt": ["rank"], "nodes": {"n1": {"rank": 'Owner == "bob"'}}})
    cluster.submit(tasks=9, user="bob")
    cluster.run(200)
    assert Counter(a.host for a in cluster.running.values() if a.id.job == 2) == {"n1": 4}
    assert len(cluster.evicted) == 4


def test_fair_share_evicts_down_to_the_target_and_no_further():
    cluster = full(policy={"preempt": ["fair_share"], "users": {"bob": {"factor": 2}}})
    cluster.submit(tasks=100, user="bob")
    cluster.run(5000)
    assert (cluster.slots_of("ann"), cluster.slots_of("bob"), len(cluster.evicted)) == (4, 8, 8)
