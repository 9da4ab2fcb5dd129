"""When a job that waits for others may start."""

import pytest

from spooler.core.task_states import never_met
from spooler.model import events
from spooler.model.job import Condition, Dependency, JobSpec
from spooler.model.refusal import Cycle
from spooler.model.task_set import TaskSet
from tests.core.bench import Bench


@pytest.fixture
def bench():
    return Bench(slots=4)


@pytest.mark.parametrize("already_ended", [False, True])
@pytest.mark.parametrize(
    ("condition", "status", "starts"),
    [
        ("ended", 1, True),
        ("succeeded", 0, True),
        ("succeeded", 1, False),
        ("failed", 1, True),
        ("failed", 0, False),
    ],
)
def test_dependent_starts_or_says_why_it_never_will(
    bench, condition, status, starts, already_ended
):
    other = bench.submit()
    if already_ended:
        bench.end_step(other, status)
    job = bench.submit(dependencies=(Dependency(other, Condition(condition)),))
    if not already_ended:
        assert not bench.running(job)
        bench.end_step(other, status)
    assert bool(bench.running(job)) == starts
    assert bool(never_met(bench.state, bench.state.jobs[job])) != starts


def test_each_task_waits_for_its_own_counterpart(bench):
    tasks = TaskSet.span(1, 3)
    other = bench.submit(array=tasks)
    job = bench.submit(array=tasks, dependencies=(Dependency(other, Condition.SUCCEEDED, True),))
    bench.end_step(other, 1, task=1)
    bench.end_step(other, 0, task=3)
    assert list(bench.state.running[job]) == [3] and list(bench.state.jobs[job].stuck) == [1]


def test_tree_ends_with_its_last_descendant_even_across_a_restart(bench):
    root = bench.submit()
    child = bench.submit(parent=root)
    job = bench.submit(dependencies=(Dependency(root, tree=True),))
    bench.end_step(root)
    bench.spooler.restart(bench.now)
    bench.hello("n1")
    bench.hello("master")
    assert not bench.running(job)
    bench.end_step(child)
    assert bench.running(job)


def test_cycle_is_refused(bench):
    one = bench.submit(not_before=bench.now + 100)
    two = bench.submit(dependencies=(Dependency(one),))
    with pytest.raises(Cycle):
        bench.apply(
            events.Alter(one, JobSpec("job", "native", dependencies=(Dependency(two),)), "")
        )
    with pytest.raises(Cycle):
        bench.submit(parent=one, dependencies=(Dependency(one, tree=True),))
