"""Each task that has not ended is in one state, whose flags say all that holds it back."""

from spooler.core.task_states import states
from spooler.model import events
from spooler.model.job import Condition, Dependency
from spooler.model.task_set import TaskSet
from spooler.model.task_state import TaskState
from tests.core.bench import Bench


def shown(bench, job):
    found = states(bench.state, bench.state.jobs[job])
    return {str(tasks): " ".join(flag.name for flag in each) for each, tasks in found.items()}


def test_an_array_falls_into_disjoint_states():
    bench = Bench()
    job = bench.submit(array=TaskSet.span(1, 1_000_000), error_status=100)
    bench.end_step(job, 100, task=1)
    bench.apply(events.SetHold(job, TaskSet.of([1, 3, 4]), "alice"))
    bench.apply(events.Suspend(job, TaskSet.of([2]), "alice"))
    assert shown(bench, job) == {
        "1": "WAITING ERROR HELD",
        "2": "RUNNING SUSPENDED",
        "3": "HELD RUNNING",
        "4": "WAITING HELD",
        "5-1000000": "WAITING",
    }


def test_a_task_is_stuck_once_its_counterpart_has_failed():
    bench, array = Bench(), TaskSet.span(1, 2)
    first = bench.submit(array=array)
    after = (Dependency(first, Condition.SUCCEEDED, each_task=True),)
    second = bench.submit(array=array, dependencies=after, not_before=bench.now + 60)
    bench.end_step(first, 1, task=1)
    assert shown(bench, second) == {
        "1": "WAITING DEFERRED BLOCKED STUCK",
        "2": "WAITING DEFERRED BLOCKED",
    }


def test_a_task_that_is_cancelled_during_its_clean_up_shows_as_cancelled():
    bench = Bench(epilog="/epilog")
    job = bench.submit()
    bench.end_step(job)
    bench.apply(events.Cancel(job, None, "alice"))
    assert list(states(bench.state, bench.state.jobs[job])) == [
        TaskState.RUNNING | TaskState.CANCELLED
    ]
