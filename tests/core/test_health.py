"""Telling a node that fails every task from tasks that fail anywhere."""

import random

import pytest

from nodeagent.protocol.attempt import Fault
from spooler.model import events
from spooler.model.job import Placement
from spooler.model.task_set import TaskSet
from tests.core.bench import Bench


@pytest.fixture
def bench():
    return Bench(nodes=("n1", "n2", "n3"), slots=2)


def array(bench, tasks, name="job"):
    return bench.submit(name, array=TaskSet.span(1, tasks), placement=Placement.NODE)


def play(bench, job, fails, seconds=2, **ending):
    """Failures take no time, and successes take `seconds`. Returns how many tasks failed."""
    verdicts = {}
    while job in bench.state.jobs:
        attempts = bench.state.attempts_of(bench.state.jobs[job])
        verdicts = {a.id: verdicts[a.id] if a.id in verdicts else fails(a) for a in attempts}
        due = [a for a in attempts if verdicts[a.id] or bench.now >= a.started + seconds]
        bench.now += 0.001
        for attempt in due:
            failed = verdicts[attempt.id]
            bench.end_step(job, int(failed), attempt.id.task, **(ending if failed else {}))
        bench.wait(0 if due else 1)
    return bench.spooler.ended_jobs[job].failed


def drained(bench):
    return [
        node.name for node in bench.state.nodes.values() if node.drained and not node.rests_until
    ]


@pytest.mark.parametrize("seconds", [1, 200])
@pytest.mark.parametrize("holes", [["n2"], ["n1", "n2"]])
def test_black_hole_costs_few_tasks_however_long_the_others_take(bench, holes, seconds):
    failed = play(bench, array(bench, 60), lambda attempt: attempt.host in holes, seconds)
    assert failed <= 17 * len(holes) and drained(bench) == holes


def test_node_that_admits_its_fault_costs_no_task(bench):
    assert play(bench, array(bench, 40), lambda a: a.host == "n2", fault=Fault.HOST) == 0
    assert drained(bench) == ["n2"]


def test_resumed_node_starts_with_a_clean_sheet(bench):
    play(bench, array(bench, 40), lambda attempt: attempt.host == "n2")
    bench.apply(events.Drain("n2", ""))
    play(bench, array(bench, 40), lambda attempt: attempt.id.task < 5)
    assert drained(bench) == []


def test_array_that_fails_everywhere_is_not_slowed(bench):
    began = bench.now
    assert play(bench, array(bench, 200), lambda attempt: True) == 200
    assert bench.now < began + 1 and not any(node.drained for node in bench.state.nodes.values())


def test_broken_job_beside_a_sound_one_does_not_count_against_the_free_node(bench):
    array(bench, 4, name="sound")
    began = bench.now
    play(bench, array(bench, 100, name="broken"), lambda attempt: True)
    assert bench.now < began + 1 and not any(node.drained for node in bench.state.nodes.values())


@pytest.mark.parametrize("bad", [range(10, 16), range(10, 19), range(10, 60)])
def test_range_of_bad_inputs_drains_no_node(bench, bad):
    play(bench, array(bench, 100), lambda attempt: attempt.id.task in bad)
    assert drained(bench) == []


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_tasks_that_fail_at_random_drain_no_node(bench, share):
    rng = random.Random(1)
    play(bench, array(bench, 1000), lambda attempt: rng.random() < share)
    assert drained(bench) == []


def test_last_node_stays_in_service():
    bench = Bench(nodes=("n1",))
    play(bench, array(bench, 30), lambda attempt: True)
    assert bench.state.nodes["n1"].state == "up"
