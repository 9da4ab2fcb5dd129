"""Slots are laid out by the allocation rule, all at once or not at all."""

import pytest

from benchmarks.simulation import GB, Simulation
from spooler.model.site import ParallelEnvironment

PAIRS = ParallelEnvironment("pairs", allocation=2)


@pytest.mark.parametrize(
    ("needs", "slots"),
    [
        ({"slots": 3, "environment": "smp"}, [3]),
        ({"slots": 5, "environment": "smp"}, None),
        ({"slots": 6, "environment": "mpi"}, [4, 2]),
        ({"slots": 13, "environment": "mpi"}, None),
        ({"slots": 7, "environment": "spread"}, [3, 2, 2]),
        ({"slots": 4, "environment": "pairs"}, [2, 2]),
        ({"slots": 3, "environment": "pairs"}, None),
        ({"slots": 1, "max_slots": 5, "environment": "pairs"}, [2, 2]),
        ({"slots": 2, "max_slots": 10**9, "environment": "smp"}, [4]),
        ({"slots": 2, "max_slots": 10**9, "environment": "spread"}, [4, 4, 4]),
        ({"slots": 2, "max_slots": 9, "environment": "s*"}, [3, 3, 3]),
        ({"slots": 1, "environment": "none"}, None),
        ({"slots": 6}, [4, 2]),
        ({"slots": 6, "per_node": 3}, [3, 3]),
        ({"slots": 5, "memory": 8 * GB}, [2, 2, 1]),
        ({"whole_nodes": 2}, [4, 4]),
        ({"whole_nodes": 4}, None),
        ({"slots": 0}, []),
    ],
)
def test_request_is_laid_out_on_three_idle_nodes(needs, slots):
    cluster = Simulation(3, environments=[PAIRS])
    job = cluster.submit(**needs)
    assert (list(cluster.layout(job).values()) if cluster.decide() else None) == slots
    owner, wanted = cluster.jobs[job].owner, cluster.jobs[job].spec.needs
    assert cluster.scheduler.could_ever_run(owner, "ann", wanted) == (slots is not None)


def test_slot_total_of_an_environment_caps_its_jobs_together():
    cluster = Simulation(3, environments=[ParallelEnvironment("few", 5, allocation="$fill_up")])
    jobs = [cluster.submit(2, max_slots=3, environment="few") for _ in range(3)]
    assert [cluster.attempt(job).grant.slots for job in cluster.decide()] == [3, 2]
    assert cluster.finish(jobs[0]) == [jobs[2]]


@pytest.mark.parametrize(("urgency", "slots"), [("min", 2), ("max", 8), ("avg", 5), (3, 3)])
def test_waiting_range_counts_as_its_urgency_slots(urgency, slots):
    cluster = Simulation(1, environments=[ParallelEnvironment("pe", urgency_slots=urgency)])
    job = cluster.submit(2, max_slots=8, environment="pe")
    assert cluster.scheduler.pending_slots(cluster.jobs[job]) == slots


def test_whole_node_is_an_idle_one_with_all_its_gpus():
    cluster = Simulation()
    cluster.add_node("gpu", gpus=2)
    small, whole, later = cluster.submit(), cluster.submit(whole_nodes=1), cluster.submit()
    assert cluster.decide() == [small]
    assert cluster.finish(small) == [whole]
    assert cluster.attempt(whole).grant.shares[0].gpus == (0, 1)
    assert cluster.finish(whole) == [later]


@pytest.mark.parametrize(("pack", "nodes"), [(False, 3), (True, 1)])
def test_small_jobs_spread_unless_the_site_packs_them(pack, nodes):
    cluster = Simulation(3, policy={"pack": pack})
    cluster.submit(tasks=4)
    cluster.decide()
    assert len({attempt.host for attempt in cluster.history}) == nodes


def test_memory_is_counted_exactly_among_hundreds_of_sizes():
    cluster = Simulation(1)
    cluster.submit(memory=GB + 1)
    for excess in range(300):
        cluster.submit(memory=15 * GB + excess, run_time=1)
    assert cluster.decide() == [1]
    exact = cluster.submit(memory=15 * GB - 1, priority=1)
    assert cluster.decide() == [exact]


def test_slotless_work_starts_on_a_full_cluster():
    cluster = Simulation(1)
    cluster.submit(tasks=9)
    cluster.decide()
    job = cluster.submit(0)
    assert cluster.decide() == [job]


def test_node_that_shrinks_takes_no_work_until_it_has_room():
    cluster = Simulation(1)
    job = cluster.submit(tasks=9)
    cluster.decide()
    cluster.add_node("n0", slots=2)
    assert [cluster.finish(job) for _ in range(3)] == [[], [], [job]]
    assert cluster.history[-1].grant.shares[0].slots == (0,)


def test_attempts_from_before_a_restart_are_counted():
    before, after = Simulation(1), Simulation()
    before.submit(3)
    before.decide()
    after.start(after.submit(3), before.history[0].grant)
    job = after.submit(tasks=5)
    after.add_node("n0")
    assert after.decide() == [job]
    assert after.attempt(job).grant.shares[0].slots == (3,)
