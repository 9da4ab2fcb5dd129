"""A waiting job is told what rules out which nodes, who is ahead, when, and what would help."""

import pytest

from benchmarks.simulation import GB, Simulation
from spooler.model.site import ParallelEnvironment, Queue


def test_each_clause_is_counted_and_the_one_to_drop_is_named():
    cluster = Simulation(3)
    job = cluster.submit(requirements='Machine != "n0" && Cpus > 1 && HasFpga')
    assert cluster.why(job).splitlines() == [
        "no known node can meet its request; it waits in case one joins",
        'needing Machine != "n0" rules out 1 of 3 nodes',
        "needing HasFpga rules out 3 of 3 nodes",
        "it could run without the requirement HasFpga",
    ]


@pytest.mark.parametrize(
    ("needs", "words"),
    [
        ({"memory": 20 * GB}, "it could run with 16384 MB of memory for each slot"),
        ({"slots": 5, "environment": "smp"}, "it could run with 4 slots"),
        ({"slots": 100}, "it could run with 12 slots"),
        ({"gpus": 1}, "needing 1 GPU rules out 3 of 3 nodes"),
        ({"whole_nodes": 9}, "it could run with 3 nodes"),
        ({"queues": ("nowhere",)}, "no queue matches nowhere"),
        ({"environment": "orte"}, "queue all.q offers no parallel environment orte"),
        ({"consumables": (("matlab", 3),)}, "it could run with matlab=2"),
        ({"slots": 3, "environment": "pairs"}, "it could run with 2 slots"),
        ({"slots": 40, "environment": "pairs"}, "it could run with 6 slots"),
        (
            {"slots": 13, "requirements": "HasFpga"},
            "it could run without the requirement HasFpga, and with 12 slots",
        ),
        ({"run_time": 90}, "it could run with a run time of 60 s"),
    ],
)
def test_impossible_request_gets_its_cause_or_its_cure(needs, words):
    queue = Queue("all.q", run_time=60, environments=("smp", "pairs"))
    pairs, policy = ParallelEnvironment("pairs", allocation=2), {"consumables": {"matlab": 2}}
    cluster = Simulation(3, queues=[queue], environments=[pairs], policy=policy)
    job = cluster.submit(**needs)
    assert words in cluster.why(job).splitlines()
    assert not cluster.scheduler.explain(cluster.jobs[job], cluster.now).possible


def test_reserved_job_has_a_time_and_the_one_behind_it_a_way_in():
    cluster = Simulation(1)
    cluster.submit(run_time=600)
    wide, small = cluster.submit(4, run_time=60), cluster.submit()
    cluster.decide()
    assert "it has a reservation on n0" in cluster.why(wide)
    assert "it should start within 10 minutes" in cluster.why(wide)
    assert cluster.why(small).splitlines() == [
        "the free slots are reserved for job 2",
        "ahead of it: 1 job (2)",
        "it should start in about 11 minutes",
        "it would fit now with a run time of 600 s",
    ]


def test_jobs_ahead_are_those_that_want_the_same_nodes():
    cluster = Simulation(2, 1)
    cluster.submit(tasks=2)
    cluster.decide()
    rival, _ = cluster.submit(queues=("*@n0",)), cluster.submit(queues=("*@n1",))
    job, _ = cluster.submit(queues=("*@n0",)), cluster.submit()
    explanation = cluster.scheduler.explain(cluster.jobs[job], cluster.now)
    assert explanation.first_ahead == (rival,)
    assert "there is no telling when it starts" in cluster.why(job)


def test_wait_for_a_licence_has_a_time():
    cluster = Simulation(1, policy={"consumables": {"matlab": 3}})
    for run_time in 300, 900, 600:
        cluster.submit(consumables=(("matlab", 1),), run_time=run_time)
    job = cluster.submit(consumables=(("matlab", 2),))
    cluster.decide()
    assert cluster.why(job).splitlines() == [
        "it waits for the consumable matlab: 3 of 3 in use, and it needs 2",
        "it should start in about 10 minutes",
        "it would fit now without matlab",
    ]


def test_requirements_of_the_nodes_that_refuse_it_are_quoted():
    nodes = {"n*": {"requirements": "TARGET.RequestSlots < 2"}, "n0": {"requirements": "false"}}
    cluster = Simulation(3, policy={"nodes": nodes})
    assert sorted(cluster.why(cluster.submit(2)).splitlines()[1:3]) == [
        "needing to meet a node's Requirements (TARGET.RequestSlots < 2) rules out 2 of 3 nodes",
        "needing to meet a node's Requirements (false) rules out 1 of 3 nodes",
    ]


def test_quota_and_closed_nodes_are_named():
    cluster = Simulation(1, policy={"users": {"ann": {"slots": 1}}})
    job = cluster.submit(tasks=2)
    cluster.decide()
    assert "the slot quota of user ann: 1 of 1 in use" in cluster.why(job)
    cluster.change("n0", drained="repair")
    assert "being drained rules out 1 of 1 node" in cluster.why(job)
