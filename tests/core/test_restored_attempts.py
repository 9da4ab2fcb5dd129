"""An attempt that a restored backup shows as running may have gone on since."""

import pytest

from nodeagent.protocol import messages
from spooler.core.effects import StartStep
from spooler.model.attempt import Disposition, Failure
from spooler.model.job import Placement
from tests.core.bench import Bench, first, sent


def restore(bench):
    bench.spooler.restart(bench.now)
    bench.state.generation = 1


def started(acts):
    return [act.attempt for act in acts if isinstance(act, StartStep)]


@pytest.mark.parametrize("held_step", [None, 1], ids=["forgotten", "in its epilog"])
def test_one_that_has_gone_further_fails_and_starts_no_step_again(held_step):
    bench = Bench(epilog="/epilog")
    job = bench.submit()
    restore(bench)
    acts = bench.hello("master", *[(first(job), held_step)] * bool(held_step))
    assert bench.outcomes(job) == [(Failure.NODE_LOST, Disposition.END)]
    assert not started(acts)
    told = {node for node, forget in sent(acts, messages.Forget) if forget.attempt == first(job)}
    assert told == {"master", "n1"}


def test_a_rerunnable_one_runs_again_under_a_number_that_no_agent_knows():
    bench = Bench()
    bench.submit(rerunnable=True)
    restore(bench)
    (again,) = started(bench.hello("master") + bench.hello("n1"))
    assert (again.ordinal, again.generation) == (2, 1) and again.number != 2


def test_one_on_a_node_goes_on_if_both_agents_still_hold_it():
    bench = Bench(nodes=("n1",))
    job = bench.submit(placement=Placement.NODE)
    restore(bench)
    assert not started(bench.hello("master", (first(job), None)))
    assert not started(bench.hello("n1", (first(job), 0)))
    bench.end_step(job)
    assert bench.outcomes(job) == [(None, Disposition.END)]
