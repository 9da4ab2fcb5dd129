"""What becomes of attempts when nodes fall silent, are lost, and return."""

from signal import SIGKILL

import pytest

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Fault
from spooler.core.effects import StartStep
from spooler.model import events
from spooler.model.attempt import Failure, Fate
from spooler.model.job import Placement
from spooler.model.refusal import Refusal
from tests.core.bench import LEASE, Bench, first, sent

RERUN, FAILED = (Failure.NODE_LOST, Fate.RUN_AGAIN), (Failure.NODE_LOST, Fate.END)


@pytest.fixture
def bench():
    return Bench(nodes=("n1",))


@pytest.mark.parametrize(("rerunnable", "outcome"), [(True, RERUN), (False, FAILED)])
def test_node_is_given_up_only_after_its_own_lease_has_ended(bench, rerunnable, outcome):
    job = bench.submit(placement=Placement.NODE, rerunnable=rerunnable)
    bench.silent.add("n1")
    bench.wait(LEASE * 7 // 6)
    assert bench.outcomes(job) == []
    bench.wait(3)
    assert bench.outcomes(job) == [outcome]


def test_node_keeps_to_its_old_lease_when_the_setting_is_lowered(bench):
    job = bench.submit(placement=Placement.NODE, rerunnable=True)
    bench.hear("n1", messages.Heartbeat(0, lease=3 * LEASE))
    bench.lose("n1")
    assert bench.outcomes(job) == []


def test_node_that_the_hub_still_hears_loses_its_ticket_first(bench):
    job = bench.submit(placement=Placement.NODE, rerunnable=True)
    bench.silent.add("n1")
    bench.wait(LEASE + 13, linked=["n1"])
    assert "n1" not in sent(bench.acts, messages.Tickets)[-1][1].tickets
    bench.wait(LEASE)
    assert bench.outcomes(job) == []
    bench.wait(13)
    assert bench.outcomes(job) == [RERUN]


def test_silent_node_gets_no_new_work_and_cannot_be_removed_with_tasks():
    bench = Bench(nodes=("n1",), slots=2)
    bench.submit()
    bench.silent.add("n1")
    bench.wait(LEASE // 2)
    job = bench.submit()
    assert not bench.running(job)
    with pytest.raises(Refusal, match="try again in 42 s"):
        bench.apply(events.RemoveNode("n1"))
    bench.hello("n1")
    assert bench.running(job)


@pytest.mark.parametrize("jump", [3600, -3600])
def test_jump_of_the_clock_neither_costs_a_node_nor_hides_its_loss(bench, jump):
    job = bench.submit(placement=Placement.NODE)
    bench.now += jump
    bench.apply(events.Tick())
    assert bench.state.nodes["n1"].connected
    bench.lose("n1")
    assert bench.outcomes(job) == [FAILED]


def test_script_that_fails_before_its_node_is_given_up_has_the_cause(bench):
    job = bench.submit(rerunnable=False)
    bench.end_step(job, 255, moved=1)
    bench.lose("n1")
    assert bench.outcomes(job) == [FAILED]


def test_job_that_succeeded_is_not_run_again_for_a_node_lost_in_its_sweep(bench):
    job = bench.submit(rerunnable=True)
    bench.end_step(job, moved=1)
    bench.lose("n1")
    assert bench.outcomes(job) == [(None, Fate.END)]


def test_requeue_of_a_task_that_may_still_run_on_a_lost_node_ends_it(bench):
    job = bench.submit(placement=Placement.NODE, rerunnable=False)
    bench.apply(events.Requeue(job, None, "root"))
    bench.lose("n1")
    assert bench.outcomes(job) == [FAILED]


def test_task_whose_node_is_lost_in_its_prolog_starts_afresh():
    bench = Bench(nodes=("n1",), prolog="/prolog")
    job = bench.submit(rerunnable=False)
    bench.lose("n1")
    bench.end_step(job, signal=SIGKILL)
    assert bench.outcomes(job) == [RERUN]


def test_forfeited_attempt_is_killed_and_runs_again(bench):
    job = bench.submit(rerunnable=True)
    acts = bench.hear("n1", messages.Forfeited(first(job)))
    assert sent(acts, messages.Signal) == [("master", messages.Signal(first(job), 0, SIGKILL))]
    bench.end_step(job, signal=SIGKILL, moved=1)
    bench.sweep(job)
    assert bench.outcomes(job) == [RERUN] and bench.running(job).id.number == 2


def test_forced_cancel_waits_for_no_silent_node(bench):
    job = bench.submit(placement=Placement.NODE)
    bench.silent.add("n1")
    bench.wait(LEASE // 2)
    bench.apply(events.Cancel(job, None, "root", force=True))
    assert bench.outcomes(job) == [(Failure.CANCELLED, Fate.END)]
    assert sent(bench.hello("n1", (first(job), 0)), messages.Forget)


def test_run_that_never_arrived_is_sent_again_unless_the_host_rebooted(bench):
    job = bench.submit(rerunnable=False)
    assert StartStep(first(job), 0) in bench.hello("master")
    assert StartStep(first(job), 0) not in bench.hello("master", (first(job), 0))
    assert StartStep(first(job), 0) not in bench.hello("master", epoch="second")
    bench.sweep(job)
    assert bench.outcomes(job) == [FAILED]


def test_job_whose_client_is_on_a_lost_node_ends():
    bench = Bench()
    bench.lose("n2")
    job = bench.submit(attached_to="n2")
    bench.sweep(job)
    assert bench.outcomes(job) == [FAILED]


def test_job_that_keeps_killing_its_warden_waits_for_a_person(bench):
    job = bench.submit(rerunnable=True)
    for _ in range(10):
        bench.end_step(job, signal=SIGKILL, fault=Fault.LOST)
        bench.sweep(job)
    assert bench.outcomes(job) == [RERUN] * 9 + [(Failure.NODE_LOST, Fate.AWAIT_REPAIR)]
