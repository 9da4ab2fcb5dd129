"""A query changes nothing, and nothing but an event changes the scheduler."""

import ast
import random
from copy import deepcopy
from pathlib import Path

import pytest
from msgspec.structs import replace

import spooler
from benchmarks.simulation import USERS
from nodeagent.protocol.attempt import AttemptId
from spooler.model import events
from spooler.model.attempt import Attempt, Elasticity, Grant
from spooler.model.job import Placement
from spooler.model.needs import Needs
from spooler.schedule.ledger import Tally
from spooler.schedule.scheduler import Scheduler
from tests.core.test_pilots import login_node
from tests.schedule.test_invariants import random_cluster, submit_at_random

QUERIES = {
    "explain": lambda job, now: (job, now),
    "pilots_wanted": lambda job, now: ({},),
    "suitable": lambda job, now: (job.owner, job.group, job.spec.needs),
    "could_ever_run": lambda job, now: (USERS["cat"], "cat", job.spec.needs),
    "pending_slots": lambda job, now: (job,),
    "shares": lambda job, now: (now,),
    "slots_used": lambda job, now: ("n0",),
    "in_use": lambda job, now: (Tally("user", "cat"),),
    "free_on": lambda job, now: ("n0",),
    "queue_instances": lambda job, now: (),
    "queue_named": lambda job, now: ("few",),
    "node_ad": lambda job, now: ("n0",),
    "usage_snapshot": lambda job, now: (),
    "explain_programs": lambda job, now: (elastic(job).id, now),
    "reach": lambda job, now: (job, elastic(job)),
    "nodes_of": lambda job, now: (replace(elastic(job), elastic=None),),
}


def elastic(job):
    grant, which = Grant("few", ()), AttemptId(job.id, 0, 1)
    return Attempt(which, grant, Placement.AUTO, False, 0, (), elastic=Elasticity(1))


def ask_everything(cluster, job):
    """An hour ahead, so that a query that kept the time would show."""
    for name, arguments in QUERIES.items():
        getattr(cluster.scheduler, name)(*arguments(cluster.jobs[job], cluster.now + 3600))


def contents(scheduler):
    inputs, held = scheduler._inputs, scheduler._carried.reservations.held
    clocks = inputs.now, inputs.matcher.now, scheduler._reviewed
    plans = [(each.since, each.plan.nodes, each.plan.closed) for each in held]
    return clocks, scheduler._changes, deepcopy(inputs.fair_share.accounts), plans


def history(seed, after_each_step):
    chance = random.Random(seed)
    cluster = random_cluster(chance)
    for _ in range(40):
        job = submit_at_random(cluster, chance)
        after_each_step(cluster, job)
        cluster.run(chance.uniform(0, 10))
        after_each_step(cluster, chance.randint(1, job))
    return [(each.id, each.started, each.grant) for each in cluster.history], cluster.evicted


@pytest.mark.parametrize("seed", range(5))
def test_queries_change_neither_the_scheduler_nor_what_it_goes_on_to_decide(seed):
    def ask_and_compare(cluster, job):
        before = contents(cluster.scheduler)
        ask_everything(cluster, job)
        assert contents(cluster.scheduler) == before

    assert history(seed, ask_and_compare) == history(seed, lambda cluster, job: None)


def test_code_outside_the_core_only_queries_the_scheduler():
    root, used = Path(spooler.__file__).parent, set()
    for path in root.rglob("*.py"):
        if path.relative_to(root).parts[0] not in ("core", "schedule"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            attributes = (node for node in nodes if isinstance(node, ast.Attribute))
            used |= {a.attr for a in attributes if ast.unparse(a.value).endswith("scheduler")}
    # A pilot's site has a `scheduler` too, so only our own one's names count.
    ours = used & {*dir(Scheduler), *vars(login_node().state.scheduler)}
    assert "explain" in ours and ours <= QUERIES.keys()


def test_status_of_pilots_arrives_as_an_event_and_outlasts_a_reload():
    bench = login_node()
    job = bench.state.jobs[bench.submit(needs=Needs(2, 2))]
    bench.apply(events.SetPilotStatus({"s": ("the site is down",), "other": ("not ours",)}))
    bench.apply(events.Configure(bench.state.configured))
    assert bench.state.scheduler.explain(job, bench.now).objections == ("the site is down",)
