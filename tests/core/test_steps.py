"""An attempt's steps, and the signals that end or stop them."""

from signal import SIGKILL, SIGUSR2

import pytest

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Ending, Fault
from spooler.model import events
from spooler.model.attempt import Disposition, Failure
from spooler.model.needs import Needs
from tests.core.bench import Bench, first, sent

PARALLEL = Needs(environment="mpi")


@pytest.fixture
def bench():
    return Bench(prolog="/prolog", epilog="/epilog")


def stages(bench, job, /, **statuses):
    """Ends each step of the first attempt, and names them."""
    names = []
    while attempt := bench.state.attempt(first(job)):
        names.append(attempt.current.stage)
        bench.end_step(job, statuses.get(names[-1], 0))
    return " ".join(names)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({"job": 1}, "prolog pe_start job pe_stop epilog"),
        ({"prolog": 1}, "prolog epilog"),
        ({"pe_start": 1}, "prolog pe_start pe_stop epilog"),
        ({"pe_stop": 1}, "prolog pe_start job pe_stop epilog"),
    ],
)
def test_clean_up_follows_whatever_was_reached(bench, statuses, expected):
    assert stages(bench, bench.submit(needs=PARALLEL), **statuses) == expected


def test_cancel_spares_the_clean_up_and_overrules_its_wish_to_run_again(bench):
    job = bench.submit()
    bench.end_step(job)
    bench.end_step(job)
    assert not sent(bench.apply(events.Cancel(job, None, "root", force=True)), messages.Signal)
    assert stages(bench, job, epilog=99) == "epilog"
    assert bench.outcomes(job) == [(Failure.CANCELLED, Disposition.END)]


def test_clean_up_that_a_reboot_cut_short_runs_again(bench):
    job = bench.submit()
    bench.end_step(job)
    bench.end_step(job)
    bench.hello("master", (first(job), 2), epoch="second")
    bench.end_step(job, signal=SIGKILL, fault=Fault.LOST)
    assert stages(bench, job) == "epilog" and bench.outcomes(job) == [(None, Disposition.END)]


def test_reports_from_the_wrong_node_step_or_attempt_change_nothing(bench):
    job = bench.submit()
    later = first(job)._replace(number=2)
    for node, attempt, step in (
        ("n2", first(job), 0),
        ("master", first(job), 1),
        ("master", later, 0),
    ):
        bench.hear(node, messages.StepEnded(attempt, step, Ending()))
    bench.hear("n2", messages.OutOfMemory(first(job), 1))
    assert bench.running(job).step == 0 and not bench.running(job).failure


def test_warning_before_a_kill_runs_out_across_a_restart():
    bench = Bench(notify_time=5)
    job = bench.submit(notify=True)
    bench.apply(events.Cancel(job, None, "alice"))
    bench.spooler.restart(bench.now)
    bench.hello("master", (first(job), 0))
    bench.wait(4)
    assert [each.signal for _, each in sent(bench.acts, messages.Signal)] == [SIGUSR2]
    bench.wait(1)
    assert [each.signal for _, each in sent(bench.acts, messages.Signal)] == [SIGUSR2, SIGKILL]


def test_job_is_not_blamed_for_a_host_that_runs_out_of_memory():
    bench = Bench()
    job = bench.submit()
    bench.hear("n1", messages.OutOfMemory(first(job), 100 << 20, host_was_full=True))
    bench.end_step(job, signal=SIGKILL)
    assert "all of n1 ran out of memory" in bench.spooler.records[0].detail


def test_moved_program_that_runs_out_of_memory_takes_its_script_along():
    bench = Bench()
    job = bench.submit(rerunnable=True)
    acts = bench.hear("n1", messages.OutOfMemory(first(job), 100 << 20))
    assert sent(acts, messages.Signal) == [("master", messages.Signal(first(job), 0, SIGKILL))]
    bench.end_step(job, signal=SIGKILL)
    assert bench.outcomes(job) == [(Failure.MEMORY, Disposition.END)]
    assert "100 MB; ask for more, such as -l h_vmem=200M" in bench.spooler.records[0].detail


def test_claim_outlasts_the_loss_and_the_reboot_of_its_machine():
    bench = Bench(nodes=("n1",))
    job = bench.submit(needs=Needs(whole_nodes=1), lease=1000, rerunnable=True)
    bench.lose("n1")
    bench.hello("n1", epoch="second")
    bench.apply(events.ReleaseClaim(job, None, "alice"))
    assert bench.outcomes(job) == [(None, Disposition.END)]


def test_claim_ends_unless_it_is_renewed():
    bench = Bench()
    job = bench.submit(needs=Needs(whole_nodes=1), lease=10)
    bench.wait(9)
    bench.apply(events.RenewClaim(job, None, "alice"))
    bench.wait(9)
    assert bench.running(job)
    bench.wait(1)
    assert bench.outcomes(job) == [(Failure.TIMEOUT, Disposition.END)]


def test_host_fault_after_the_job_has_run_does_not_run_it_again():
    bench = Bench()
    job = bench.submit(staged=True, rerunnable=False)
    bench.end_step(job)
    bench.end_step(job)
    bench.end_step(job, 1, fault=Fault.HOST)
    assert bench.outcomes(job) == [(Failure.OUTPUT, Disposition.AWAIT_REPAIR)]
