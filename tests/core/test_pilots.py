"""What pilots change in the core: the login node, run times, reruns, and how many are wanted."""

from math import inf

import pytest
from msgspec.structs import replace

from nodeagent.protocol import messages
from spooler.model import events
from spooler.model.attempt import Disposition, Failure
from spooler.model.job import Placement
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.pilot import PilotOffer
from spooler.model.policy import Policy
from spooler.model.task_set import TaskSet
from tests.core.bench import Bench, sent

GB = 1 << 30
RUN_AGAIN = (Failure.NODE_LOST, Disposition.RUN_AGAIN)


def offer(name="s", gpus=0):
    return PilotOffer(name, 0, 10, (messages.Machine(4, 4, 8 * GB, "x86_64", gpus),), 600)


def login_node(*offers, **site):
    bench = Bench(nodes=())
    site |= {"pilots": offers or (offer(),), "placement": Placement.NODE, "login_node": True}
    bench.apply(events.Configure(replace(bench.state.configured, **site)))
    return bench


def join(bench, name, seconds=inf):
    bench.slots[name] = 4
    bench.apply(events.Invite(Node(name, 0, "", "", b"ticket", pilot=True, ends=0)))
    bench.hello(name)
    bench.apply(events.SetEnd(name, bench.now + seconds))


def wanted(bench, **room):
    wants = bench.state.scheduler.pilots_wanted(room or {"s": 10})
    return [want.pilots for want in wants.values()]


@pytest.mark.parametrize("given", [False, True])
def test_the_login_node_computes_only_if_it_was_given_slots(given):
    bench = login_node()
    machine = messages.Machine(4, 4, GB, "x86_64")
    bench.hear("master", messages.Hello("first", "1", 0, "/", machine, (), slots_given=given))
    job = bench.submit()
    assert bool(bench.running(job)) == given


def test_a_pilot_takes_a_stated_run_time_only_while_it_would_outlast_it():
    bench = login_node()
    join(bench, "s-1", seconds=100)
    assert bench.running(bench.submit(needs=Needs(run_time=60)))
    assert not bench.running(long := bench.submit(needs=Needs(run_time=101)))
    assert bench.state.scheduler.explain(bench.state.jobs[long], bench.now).lines() == [
        "it waits for a pilot of s",
        "needing a run time of 101 s rules out 1 of 1 node",
    ]
    bench.wait(41)
    assert not bench.running(bench.submit(needs=Needs(run_time=60)))
    assert bench.running(bench.submit())
    assert wanted(bench) == [1]


@pytest.mark.parametrize("placement", [Placement.NODE, Placement.AUTO])
def test_a_rerunnable_job_that_the_site_killed_before_its_pilot_runs_again(placement):
    bench = login_node()
    join(bench, "s-1")
    job = bench.submit(placement=placement, rerunnable=True)
    acts = bench.end_step(job, signal=15, moved=int(placement is Placement.AUTO))
    assert [sweep.delay for _, sweep in sent(acts, messages.Sweep)] == [1]
    bench.hear("s-1", messages.Departed())
    assert bench.outcomes(job) == [RUN_AGAIN]


def test_a_job_that_fails_on_a_pilot_that_stays_has_failed():
    bench = login_node()
    join(bench, "s-1")
    job = bench.submit()
    bench.end_step(job, status=1)
    bench.sweep(job)
    assert bench.outcomes(job) == [(None, Disposition.END)]


def test_a_client_whose_job_cannot_run_again_is_not_kept_waiting():
    bench = login_node()
    join(bench, "s-1")
    job = bench.submit(rerunnable=False, attached_to="master")
    acts = bench.hear("s-1", messages.Departed())
    assert [(host, kill.signal) for host, kill in sent(acts, messages.Signal)] == [("master", 9)]
    bench.end_step(job, signal=9)
    assert bench.outcomes(job) == [(Failure.NODE_LOST, Disposition.END)]


@pytest.mark.parametrize("rerunnable", [None, False])
def test_being_on_a_pilot_makes_no_job_rerunnable(rerunnable):
    bench = login_node()
    join(bench, "s-1")
    job = bench.submit(rerunnable=rerunnable)
    bench.apply(events.RemoveNode("s-1", ended="it ended"))
    assert bench.outcomes(job) == [(Failure.NODE_LOST, Disposition.END)]


def test_a_job_that_outlasts_pilot_after_pilot_waits_for_a_person():
    bench = login_node()
    job = bench.submit(rerunnable=True)
    for number in range(10):
        join(bench, f"s-{number}")
        bench.apply(events.RemoveNode(f"s-{number}", ended="it ended"))
    assert bench.outcomes(job) == [*[RUN_AGAIN] * 9, (Failure.NODE_LOST, Disposition.AWAIT_REPAIR)]
    assert wanted(bench) == [0]


@pytest.mark.parametrize(
    ("needs", "tasks", "pilots"),
    [
        (Needs(), 9, 3),
        (Needs(3, 3, per_node=3), 4, 4),
        (Needs(10, 10), 1, 3),
        (Needs(4, 4, per_node=1), 1, 4),
        (Needs(memory=4 * GB), 6, 3),
        (Needs(whole_nodes=2), 1, 2),
        (Needs(consumables=(("matlab", 1),)), 100, 1),
        (Needs(5, 5, per_node=5), 1, 0),
        (Needs(41, 41), 1, 0),
        (Needs(run_time=600), 1, 0),
        (Needs(memory=9 * GB), 1, 0),
        (Needs(gpus=1), 1, 0),
        (Needs(requirements='Machine == "elsewhere"'), 1, 0),
    ],
)
def test_pilots_are_wanted_for_what_they_could_run_and_the_rest_is_told_so(needs, tasks, pilots):
    bench = login_node(policy=Policy(consumables={"matlab": 2}))
    job = bench.submit(needs=needs, array=TaskSet.of(range(1, tasks + 1)))
    assert wanted(bench) == [pilots]
    verdict = bench.state.scheduler.explain(bench.state.jobs[job], bench.now)
    assert not verdict.clauses
    assert verdict.summary.startswith("it waits for a pilot" if pilots else "no pilot could run it")


def test_a_wide_job_keeps_the_pilots_that_have_come_and_wants_the_rest():
    bench = login_node()
    bench.submit(needs=Needs(12, 12))
    join(bench, "s-1")
    assert bench.state.scheduler.pilots_wanted({"s": 9})["s"] == (2, {"s-1"})


def test_the_second_source_gets_what_the_first_cannot_run_or_has_no_room_for():
    bench = login_node(offer("cpu"), offer("gpu", gpus=1))
    bench.submit(array=TaskSet.of(range(1, 9)))
    bench.submit(needs=Needs(gpus=1))
    assert wanted(bench, cpu=10, gpu=10) == [2, 1]
    assert wanted(bench, cpu=1, gpu=10) == [2, 2]
