"""The site's prolog, epilog and health check surround the work on a node, or drain it."""

from msgspec.structs import replace

from nodeagent.protocol.messages import CannotStart, RunScript, ScriptEnded
from spooler.core.effects import StartStep
from spooler.model import events
from spooler.model.attempt import Disposition, Failure
from spooler.model.needs import Needs
from spooler.model.site import NodeScripts
from tests.core.bench import Bench, sent

WIDE = Needs(2, 2)


def bench_with(nodes=("n1", "n2"), **scripts):
    bench = Bench(nodes)
    site = replace(bench.state.configured, node_scripts=NodeScripts(**scripts))
    bench.apply(events.Configure(site))
    return bench


def answer(bench, node, failure=""):
    """For the last script that the node was told to run."""
    order = [message for to, message in sent(bench.acts, RunScript) if to == node][-1]
    return bench.hear(node, ScriptEnded(order.kind, order.attempt, failure))


def starts(acts):
    return any(isinstance(act, StartStep) for act in acts)


def test_job_starts_after_all_prologs_and_ends_after_all_epilogs():
    bench = bench_with(prolog="/p $job_id $host", epilog="/e")
    job = bench.submit(needs=WIDE)
    assert [order.argv for _, order in sent(bench.acts, RunScript)] == [
        ("/p", "1", "n1"),
        ("/p", "1", "n2"),
    ]
    assert not starts(bench.hello("master") + answer(bench, "n1"))
    assert starts(answer(bench, "n2"))
    bench.end_step(job)
    answer(bench, "n1")
    assert bench.running(job)
    answer(bench, "n2", "disk gone")
    assert bench.outcomes(job) == [(None, Disposition.END)]
    assert "its epilog failed for job 1: disk gone" in bench.state.nodes["n2"].drained


def test_attached_job_goes_elsewhere_after_a_failed_prolog():
    bench = bench_with(prolog="/p")
    job = bench.submit(attached_to="master", rerunnable=False)
    answer(bench, "n1", "status 1")
    assert bench.outcomes(job) == [(Failure.PROLOG, Disposition.RUN_AGAIN)]
    assert (bench.running(job).host, bench.state.nodes["n1"].state) == ("n2", "drained")


def test_job_cancelled_during_its_prolog_never_starts_but_has_its_epilog():
    bench = bench_with(prolog="/p", epilog="/e")
    job = bench.submit()
    bench.apply(events.Cancel(job, None, "alice"))
    assert [order.kind for _, order in sent(answer(bench, "n1"), RunScript)] == ["epilog"]
    answer(bench, "n1")
    assert bench.outcomes(job) == [(Failure.CANCELLED, Disposition.END)]
    assert not starts(bench.acts)


def test_script_is_ordered_again_after_a_hello_and_given_up_with_its_node():
    bench = bench_with(prolog="/p")
    job = bench.submit()
    assert sent(bench.hello("n1"), RunScript)
    bench.lose("n1")
    assert bench.outcomes(job) == [(Failure.NODE_LOST, Disposition.RUN_AGAIN)]


def test_health_check_undoes_its_own_drain_and_no_other():
    bench = bench_with(health_check="/h", health_interval=5)
    answer(bench, "n1", "no /home")
    assert bench.state.nodes["n1"].drained == "its health check failed: no /home"
    bench.apply(events.Drain("n2", "new disks"))
    bench.acts.clear()
    bench.wait(6)
    answer(bench, "n1"), answer(bench, "n2", "no /home"), answer(bench, "n2")
    assert [bench.state.nodes[name].drained for name in ("n1", "n2")] == ["", "new disks"]


def test_node_that_has_booted_gets_no_work_before_its_check():
    bench = bench_with(["n1"], health_check="/h")
    bench.hello("n1", epoch="second")
    job = bench.submit()
    assert not bench.running(job)
    assert starts(answer(bench, "n1"))


def test_node_that_cannot_start_programs_is_drained_unless_it_is_the_last():
    bench = Bench(("n1", "n2", "n3"))
    for node, elsewhere in (("n1", True), ("n2", False), ("n3", True)):
        bench.hear("master", CannotStart(node, "no fork", elsewhere))
    assert ["no fork" in bench.state.nodes[name].drained for name in ("n1", "n2", "n3")] == [
        1,
        1,
        0,
    ]
    bench.wait(61)
    assert [bench.state.nodes[name].state for name in ("n1", "n2")] == ["drained", "up"]
