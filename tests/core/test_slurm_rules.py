"""What the core does for Slurm's jobs: choices of dependency, gentle time limits, and job steps."""

from signal import SIGKILL, SIGTERM, SIGUSR1

from msgspec.structs import replace

from nodeagent.protocol.attempt import Ending
from nodeagent.protocol.messages import SetTimeout, Signal
from spooler.core.effects import Mail
from spooler.core.job_steps import SECONDS_TO_CONFIRM
from spooler.model import events
from spooler.model.attempt import Disposition, Failure
from spooler.model.job import Condition, Dependency, MailWhen, Recipients, TimeWarning
from spooler.model.job_step import KEPT_JOB_STEPS, JobStep
from spooler.model.needs import Needs
from spooler.model.task_set import TaskSet
from tests.core.bench import Bench, first, sent


def after_either(bench):
    jobs = bench.submit(), bench.submit()
    choices = tuple(Dependency(job, Condition.SUCCEEDED) for job in jobs)
    return *jobs, bench.submit(dependencies=choices, any_dependency=True)


def signals(bench):
    return [(message.signal, message.alone) for _, message in sent(bench.acts, Signal)]


def test_one_of_several_choices_is_enough_even_after_another_has_failed():
    bench = Bench(slots=2)
    a, b, either = after_either(bench)
    bench.end_step(a, status=1)
    assert not bench.state.jobs[either].stuck and not bench.running(either)
    bench.end_step(b)
    assert bench.running(either)


def test_a_choice_that_is_met_ends_the_wait_for_the_others():
    bench = Bench(slots=2)
    a, _, either = after_either(bench)
    bench.end_step(a)
    assert bench.running(either) and not bench.state.dependents


def test_a_job_is_stuck_once_every_choice_has_failed():
    bench = Bench(slots=2)
    a, b, either = after_either(bench)
    bench.end_step(a, status=1)
    bench.end_step(b, status=1)
    assert bench.state.jobs[either].stuck


def test_a_dependency_on_one_task_heeds_no_other():
    bench = Bench(slots=3)
    array = bench.submit(array=TaskSet.span(1, 3))
    on = [
        bench.submit(dependencies=(Dependency(array, Condition.SUCCEEDED, task=n),)) for n in (1, 2)
    ]
    bench.end_step(array, status=1, task=1)
    assert [bool(bench.state.jobs[job].stuck) for job in on] == [True, False]
    bench.end_step(array, task=2)
    assert bench.running(on[1]) and bench.running(array, 3)


def test_the_ids_of_an_arrays_tasks_go_to_no_other_job():
    bench = Bench()
    ids = (
        bench.submit(),
        bench.submit(array=TaskSet.span(5, 7), tasks_have_ids=True),
        bench.submit(),
    )
    assert ids == (1, 5, 6)


def test_a_time_limit_brings_the_warning_then_term_then_kill():
    bench = Bench()
    warning = TimeWarning(SIGUSR1, 20, Recipients.SCRIPT)
    job = bench.submit(needs=Needs(run_time=60), kill_wait=30, time_warning=warning)
    seen = []
    for seconds in (39, 1, 19, 1, 29, 1):
        bench.wait(seconds)
        seen.append(len(signals(bench)))
    assert seen == [0, 1, 1, 2, 2, 3]
    assert signals(bench) == [(SIGUSR1, True), (SIGTERM, False), (SIGKILL, False)]
    bench.end_step(job, signal=SIGKILL)
    assert bench.outcomes(job) == [(Failure.TIMEOUT, Disposition.END)]


def mails(bench):
    return [act.mail_when for act in bench.acts if isinstance(act, Mail)]


def test_an_extension_moves_the_end_and_is_told_to_the_agent():
    bench = Bench()
    job = bench.submit(needs=Needs(), kill_wait=30)
    (attempt,) = bench.state.running[job].values()
    attempt.grant = replace(attempt.grant, run_time=10)
    bench.apply(events.Extend(job, 40))
    assert [message.seconds for _, message in sent(bench.acts, SetTimeout)] == [70]
    bench.wait(39)
    assert not signals(bench)
    bench.wait(1)
    assert signals(bench) == [(SIGTERM, False)]


def test_mail_tells_of_each_part_of_the_time_limit_once():
    bench = Bench()
    when = [MailWhen.TIME_LIMIT_50, MailWhen.TIME_LIMIT_90, MailWhen.TIME_LIMIT]
    job = bench.submit(needs=Needs(run_time=100), kill_wait=30, mail_on=tuple(when), mail_once=True)
    seen = []
    for seconds in (49, 1, 39, 1, 10):
        bench.wait(seconds)
        seen.append(len(mails(bench)))
    bench.end_step(job, signal=SIGTERM)
    assert (seen, mails(bench)) == ([0, 1, 1, 2, 2], when)


def test_mail_tells_of_a_requeue_and_of_a_dependency_that_fails():
    bench = Bench()
    when = {"mail_on": (MailWhen.REQUEUE, MailWhen.STUCK, MailWhen.TIME_LIMIT), "mail_once": True}
    job = bench.submit(**when)
    waiting = bench.submit(dependencies=(Dependency(job, Condition.SUCCEEDED),), **when)
    bench.apply(events.Requeue(job, None, "alice"))
    bench.end_step(job)
    bench.apply(events.Cancel(job, None, "alice"))
    if job in bench.state.running:
        bench.end_step(job)
    bench.apply(events.SetHold(waiting, None, "alice"))
    assert mails(bench) == [MailWhen.REQUEUE, MailWhen.STUCK]


def test_a_job_that_is_requeued_at_its_time_limit_runs_again():
    bench = Bench()
    job = bench.submit(needs=Needs(run_time=2), kill_wait=30)
    bench.wait(2)
    bench.apply(events.Requeue(job, None, "alice"))
    bench.end_step(job)
    assert bench.outcomes(job) == [(Failure.REQUEUED, Disposition.RUN_AGAIN)]


def test_a_signal_for_job_steps_reaches_only_those_that_run():
    bench = Bench()
    job = bench.submit()
    for _ in range(2):
        bench.apply(events.StartJobStep(job, None, "", first(job), JobStep(b"", "step", ())))
    bench.apply(events.EndJobStep(job, None, "", first(job), 0, Ending()))
    bench.apply(events.SendSignal(job, None, "", SIGUSR1, Recipients.JOB_STEPS))
    assert [step.signals for step in bench.running(job).job_steps] == [(), (SIGUSR1,)]
    assert signals(bench) == []


def test_after_a_restart_a_job_step_that_does_not_answer_is_ended():
    bench = Bench()
    job = bench.submit()
    for _ in range(2):
        bench.apply(events.StartJobStep(job, None, "", first(job), JobStep(b"", "step", ())))
    bench.spooler.restart(bench.now)
    bench.apply(events.ConfirmJobStep(job, None, "", first(job), 1))
    bench.wait(SECONDS_TO_CONFIRM)
    assert [bool(step.ended) for step in bench.running(job).job_steps] == [True, False]


def test_an_attempt_forgets_its_oldest_job_steps_but_none_that_runs():
    bench = Bench()
    job = bench.submit()
    bench.running(job).job_steps = tuple(
        JobStep(b"", "step", (), number=n, ended=n) for n in range(KEPT_JOB_STEPS + 1)
    )
    bench.apply(events.StartJobStep(job, None, "", first(job), JobStep(b"", "step", ())))
    numbers = [step.number for step in bench.running(job).job_steps]
    assert numbers == [0, *range(2, KEPT_JOB_STEPS + 2)]


def test_an_array_that_mails_once_tells_of_any_failure_at_its_end():
    bench = Bench()
    when = (MailWhen.BEGIN, MailWhen.END, MailWhen.FAIL)
    job = bench.submit(array=TaskSet.span(1, 2), mail_on=when, mail_once=True)
    bench.end_step(job, status=1, task=1)
    bench.end_step(job, task=2)
    assert mails(bench) == [MailWhen.BEGIN, MailWhen.FAIL]
