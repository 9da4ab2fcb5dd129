"""A job waits for room on a full master, unless the scripts there are waiting for it."""

import pytest
from msgspec.structs import replace

from nodeagent.protocol import messages
from spooler.core import master_load
from spooler.model import events
from spooler.model.job import Condition, Dependency, Placement
from spooler.model.needs import Needs
from spooler.model.task_set import TaskSet
from tests.core.bench import Bench, first


def with_room_for(scripts):
    bench = Bench(slots=20)
    bench.apply(events.Configure(replace(bench.state.configured, master_scripts=scripts)))
    return bench


def cause(bench, job):
    return master_load.obstacle(bench.state, bench.state.jobs[job]).cause


def test_tasks_wait_for_room_and_keep_their_placement():
    bench = with_room_for(2)
    job = bench.submit(array=TaskSet.span(1, 3))
    assert sorted(bench.state.running[job]) == [1, 2]
    assert "master.scripts is 2" in cause(bench, job)
    bench.end_step(job, task=1)
    assert bench.running(job, 3).current.host == "master"


def test_master_that_is_short_of_memory_takes_no_script_until_that_has_passed():
    bench = with_room_for(100)
    bench.submit()
    bench.hear("master", messages.Heartbeat(0, staying_memory=95, staying_limit=100))
    job = bench.submit()
    assert not bench.running(job) and "90% of their memory" in cause(bench, job)
    bench.hear("master", messages.Heartbeat(0, staying_memory=50, staying_limit=100))
    assert bench.running(job)


def test_job_for_a_node_neither_waits_for_the_master_nor_behind_a_job_that_does():
    bench = with_room_for(1)
    bench.submit()
    wide = bench.submit(needs=Needs(40, 40))
    assert bench.running(bench.submit(placement=Placement.NODE)) and not bench.running(wide)


def test_waiting_job_starts_when_the_sites_placement_becomes_node():
    bench = with_room_for(1)
    bench.submit()
    job = bench.submit()
    bench.apply(events.Configure(replace(bench.state.configured, placement=Placement.NODE)))
    assert bench.running(job)


@pytest.mark.parametrize("says_that_it_waits", [False, True])
def test_tree_that_fills_the_master_finishes_one_script_at_a_time(says_that_it_waits):
    bench = with_room_for(1)
    root, stranger = bench.submit(), bench.submit()
    child, sibling = bench.submit(parent=root), bench.submit(parent=root)
    if says_that_it_waits:
        bench.apply(events.Waits(first(root), 1))
    grandchild = bench.submit(parent=child)
    for expected in (grandchild, child, sibling):
        assert set(bench.state.running) - {root, child} <= {expected}
        bench.end_step(expected)
    bench.end_step(root)
    assert bench.running(stranger)


def test_job_outside_the_tree_starts_if_a_child_depends_on_it():
    bench = with_room_for(1)
    root, stranger = bench.submit(), bench.submit()
    child = bench.submit(parent=root, dependencies=(Dependency(stranger, Condition.SUCCEEDED),))
    bench.end_step(stranger)
    assert bench.running(child)


def test_job_starts_if_the_only_script_is_waiting_for_it():
    bench = with_room_for(1)
    waiter, other = bench.submit(), bench.submit()
    bench.apply(events.Waits(first(waiter), 1))
    assert bench.running(other)
