"""Wide jobs are never starved, and do not keep the cluster idle without need."""

import random
from functools import partial

import pytest

from benchmarks.simulation import GB, Simulation


def churning(nodes, lasts, **needs):
    """Full of one-slot tasks that end at different times, with no end of others behind them."""
    cluster = Simulation(nodes)
    for slot in range(nodes * 4):
        cluster.submit(lasts=100 * (slot * 7 % (nodes * 4) + 1) / (nodes * 4), **needs)
    cluster.decide()
    return cluster, partial(cluster.submit, tasks=10**6, lasts=lasts, **needs)


@pytest.mark.parametrize("run_time", [0, 100])
@pytest.mark.parametrize("user", ["ann", "bob"])
@pytest.mark.parametrize(
    "wide",
    [
        {"slots": 12},
        {"slots": 4, "environment": "smp"},
        {"slots": 6, "per_node": 3},
        {"whole_nodes": 2},
        {"memory": 16 * GB},
    ],
)
def test_wide_job_starts_once_the_jobs_before_it_have_ended(wide, user, run_time):
    cluster, stream = churning(3, 100, run_time=run_time, memory=GB)
    job = cluster.submit(user=user, **wide)
    stream()
    cluster.run(101)
    assert job in cluster.started


def test_backfill_takes_only_what_cannot_delay_the_wide_job():
    cluster = Simulation(2)
    cluster.submit(4, run_time=100, lasts=100)
    wide = cluster.submit(7, run_time=50)
    beside = cluster.submit(run_time=500)
    cluster.submit(run_time=500)
    cluster.submit()
    short = cluster.submit(3, run_time=100, lasts=100)
    assert cluster.decide() == [1, beside, short]
    cluster.run(100)
    assert cluster.started[wide] == 1100


def test_job_that_can_never_run_holds_nothing():
    cluster = Simulation(3)
    cluster.change("n2", up=False)
    for needs in {"slots": 13}, {"slots": 12}, {"gpus": 1}, {"memory": 17 * GB}:
        cluster.submit(**needs)
    cluster.submit(tasks=20)
    assert len(cluster.decide()) == 8


def test_reservation_holds_one_node_and_leaves_the_others_working():
    cluster, stream = churning(3, 10)
    cluster.submit(4, environment="smp")
    stream()
    cluster.run(60)
    assert sorted(cluster.scheduler.slots_used(node) for node in cluster.nodes)[1:] == [4, 4]


def test_reservation_leaves_a_node_whose_job_never_ends():
    cluster = Simulation(2)
    cluster.submit(queues=("*@n0",))
    cluster.submit(4, queues=("*@n1",), lasts=5)
    wide = cluster.submit(4, environment="smp", user="bob", priority=-1)
    cluster.offer(wide, 0)
    cluster.submit(tasks=10**6, lasts=partial(random.Random(1).uniform, 5, 15), queues=("*@n1",))
    cluster.run(6)
    cluster.offer(wide, 1)
    cluster.run(300)
    assert cluster.layout(wide) == {"n1": 4}


def test_endless_job_does_not_idle_the_cluster_for_a_wide_one():
    cluster = Simulation(3)
    endless, _ = cluster.submit(), cluster.submit(lasts=10)
    wide = cluster.submit(12)
    cluster.submit(tasks=10**6, lasts=10)
    cluster.run(120)
    assert len(cluster.running) == 12
    cluster.finish(endless)
    cluster.run(10)
    assert wide in cluster.started


def test_wide_job_is_not_starved_by_long_jobs_that_pass_for_short():
    cluster, chance = Simulation(3), random.Random(1)
    cluster.submit(lasts=1000)
    wide = cluster.submit(12)
    cluster.submit(tasks=10**6, lasts=lambda: 1000 if chance.random() < 0.02 else 5)
    cluster.run(4000)
    assert wide in cluster.started


def test_deleting_the_wide_job_frees_its_slots():
    cluster = Simulation(1)
    _, wide, small = cluster.submit(), cluster.submit(4), cluster.submit()
    assert small not in cluster.decide()
    cluster.offer(wide, 0)
    assert cluster.decide() == [small]


def test_later_job_of_higher_priority_passes_a_reservation():
    cluster = Simulation(1)
    for slots in 1, 4, 1:
        cluster.submit(slots)
    cluster.decide()
    urgent = cluster.submit(2, priority=1)
    assert cluster.decide() == [urgent]


def test_long_wait_for_one_node_does_not_starve_a_wide_job_elsewhere():
    cluster, stream = churning(3, 100)
    cluster.add_node("gpu", gpus=1)
    cluster.submit(gpus=1, tasks=2)
    wide = cluster.submit(8)
    stream()
    cluster.run(101)
    assert wide in cluster.started
