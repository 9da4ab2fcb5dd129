"""What becomes of attempts when nodes fall silent, are lost, and return."""

from signal import SIGKILL

import pytest

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Fault
from spooler.core.effects import Greet, Send, StartStep
from spooler.model import events
from spooler.model.attempt import Disposition, Failure
from spooler.model.job import Placement
from spooler.model.refusal import Refusal
from tests.core.bench import LEASE, Bench, first, sent

RERUN, FAILED = (Failure.NODE_LOST, Disposition.RUN_AGAIN), (Failure.NODE_LOST, Disposition.END)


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
    with pytest.raises(Refusal, match="may still run tasks"):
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


def test_small_jump_of_the_clock_does_not_shorten_the_wait_for_a_node(bench):
    job = bench.submit(placement=Placement.NODE)
    bench.silent.add("n1")
    bench.now += LEASE / 2
    bench.apply(events.Tick(clock_jumped=True))
    bench.wait(LEASE * 7 // 6)
    assert bench.outcomes(job) == []


def test_script_that_fails_before_its_node_is_given_up_has_the_cause(bench):
    job = bench.submit(rerunnable=False)
    bench.end_step(job, 255, moved=1)
    bench.lose("n1")
    assert bench.outcomes(job) == [FAILED]


def test_job_that_succeeded_is_not_run_again_for_a_node_lost_in_its_sweep(bench):
    job = bench.submit(rerunnable=True)
    bench.end_step(job, moved=1)
    bench.lose("n1")
    assert bench.outcomes(job) == [(None, Disposition.END)]


def test_requeue_of_a_task_on_a_silent_node_takes_effect_when_the_node_is_lost(bench):
    job = bench.submit(placement=Placement.NODE, rerunnable=False)
    bench.apply(events.Requeue(job, None, "root"))
    bench.lose("n1")
    assert bench.outcomes(job) == [(Failure.REQUEUED, Disposition.RUN_AGAIN)]


def test_task_whose_node_is_lost_in_its_prolog_starts_afresh():
    bench = Bench(nodes=("n1",), prolog="/prolog")
    job = bench.submit(rerunnable=False)
    bench.lose("n1")
    bench.end_step(job, signal=SIGKILL)
    assert bench.outcomes(job) == [RERUN]


def test_forfeited_attempt_is_killed_and_runs_again(bench):
    job = bench.submit(rerunnable=True)
    acts = bench.hear("n1", messages.KilledForLease(first(job)))
    assert sent(acts, messages.Signal) == [("master", messages.Signal(first(job), 0, SIGKILL))]
    bench.end_step(job, signal=SIGKILL, moved=1)
    bench.sweep(job)
    assert bench.outcomes(job) == [RERUN] and bench.running(job).id.number == 2


def test_forfeited_program_of_a_job_that_is_not_rerunnable_leaves_the_script_to_fail(bench):
    job = bench.submit(rerunnable=False)
    assert not sent(bench.hear("n1", messages.KilledForLease(first(job))), messages.Signal)
    bench.end_step(job, 2, moved=1)
    bench.sweep(job)
    assert bench.outcomes(job) == [FAILED]


def test_forced_cancel_waits_until_a_silent_node_has_surely_stopped(bench):
    job = bench.submit(placement=Placement.NODE)
    bench.silent.add("n1")
    bench.wait(LEASE // 2)
    bench.apply(events.Cancel(job, None, "root", force=True))
    bench.wait(LEASE * 2 // 3)
    assert bench.outcomes(job) == []
    bench.wait(3)
    assert bench.outcomes(job) == [(Failure.CANCELLED, Disposition.END)]


@pytest.mark.parametrize("epilog", ["", "/epilog"])
def test_node_that_was_given_up_is_told_to_kill_before_its_lease_is_renewed(epilog):
    bench = Bench(nodes=("n1",), epilog=epilog)
    job = bench.submit(placement=Placement.NODE)
    bench.lose("n1")
    kill = messages.Signal(first(job), 0, SIGKILL) if epilog else messages.Forget(first(job))
    acts = bench.hello("n1", (first(job), 0))
    assert acts.index(Send("n1", kill)) < acts.index(Greet("n1"))


@pytest.mark.parametrize("placement", [Placement.AUTO, Placement.NODE])
@pytest.mark.parametrize(("rerunnable", "outcome"), [(True, RERUN), (False, FAILED)])
def test_clearing_a_node_ends_its_tasks_and_reruns_none_until_it_is_dead(
    placement, rerunnable, outcome
):
    bench = Bench()
    job = bench.submit(placement=placement, rerunnable=rerunnable)
    node = bench.running(job).host
    assert sent(bench.apply(events.ClearNode(node)), messages.Signal)
    with pytest.raises(Refusal):
        bench.apply(events.RemoveNode(node))
    bench.end_step(job, signal=SIGKILL, moved=1)
    assert bench.outcomes(job) == []
    bench.sweep(job)
    bench.apply(events.RemoveNode(node))
    assert bench.outcomes(job) == [outcome]
    assert bool(bench.running(job)) == rerunnable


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
    assert bench.outcomes(job) == [RERUN] * 9 + [(Failure.NODE_LOST, Disposition.AWAIT_REPAIR)]
