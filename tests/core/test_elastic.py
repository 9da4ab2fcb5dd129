"""The spooler's half of elastic jobs, with the test in the place of the hub."""

import pytest
from msgspec.structs import replace

from nodeagent.protocol.attempt import Need, User
from nodeagent.protocol.messages import Demand, Grants
from spooler.model import events
from spooler.model.job import JobSpec, Placement
from spooler.model.needs import Needs
from spooler.model.policy import Allowance, Policy
from tests.core.bench import ALICE, Bench, sent
from tests.core.test_pilots import join, login_node, wanted

BOB = User("bob", 1002, 1002)
PLAIN = Need()


class Script:
    def __init__(self, bench, owner=ALICE, attached_to="master", **spec):
        spec = JobSpec("script", "native", elastic=True, attached_to=attached_to, **spec)
        bench.apply(events.Submit(owner, "users", spec))
        self.bench, self.job, self.serial = bench, bench.state.last_job, 0
        self.attempt = bench.running(self.job).id

    @property
    def news(self):
        return [each for _, each in sent(self.bench.acts, Grants) if each.attempt == self.attempt][
            -1
        ]

    @property
    def numbers(self):
        return [grant.number for grant in self.news.grants]

    def demand(self, count, need=PLAIN, **more):
        self.serial += 1
        seen = self.bench.state.attempt(self.attempt).elastic.last_number
        wanted = ((need, count),) if count else ()
        return Demand(self.attempt, self.serial, self.news.revision, seen, wanted, **more)

    def wants(self, count, need=PLAIN, **more):
        self.bench.hear("master", self.demand(count, need, **more))

    def programs_end(self, waiting=99):
        """As the hub does, it returns only what was recalled."""
        news = self.news
        self.wants(
            waiting, returned=tuple(g.number for g in news.grants if g.node in news.recalled)
        )


def with_policy(bench, **policy):
    bench.apply(events.Configure(replace(bench.state.configured, policy=Policy(**policy))))


def test_script_starts_on_a_full_cluster_and_its_program_waits():
    bench = Bench(nodes=("n1",))
    fixed = bench.submit()
    script = Script(bench)
    script.wants(1)
    assert (script.numbers, script.news.full) == ([], (PLAIN,))
    bench.end_step(fixed)
    assert (script.numbers, script.news.full) == ([1], ())


def test_grants_that_are_on_their_way_count_against_a_demand():
    script = Script(Bench(slots=4))
    early, later = script.demand(2), script.demand(3)
    for demand in (early, later, early):
        script.bench.hear("master", demand)
    assert script.numbers == [1, 2, 3]


def test_two_users_come_to_equal_shares_and_then_keep_their_slots():
    bench = Bench(slots=4)
    alice, bob = Script(bench), Script(bench, BOB)
    alice.wants(99)
    assert not alice.news.recalled
    bob.wants(99)
    alice.programs_end()
    assert (len(alice.numbers), len(bob.numbers)) == (4, 4)
    assert not (alice.news.recalled or bob.news.recalled)


@pytest.mark.parametrize("owner", [ALICE, BOB])
def test_wide_job_gets_the_slots_as_programs_end_one_by_one(owner):
    bench = Bench(slots=2)
    script = Script(bench)
    script.wants(99)
    bench.apply(events.Submit(owner, "users", JobSpec("wide", "native", Needs(4, 4))))
    for left in (3, 2, 1, 0):
        assert script.news.grants[0].node in script.news.recalled
        script.wants(99, returned=(script.numbers[0],))
        assert len(script.numbers) == left
    assert bench.running(bench.state.last_job).grant.slots == 4


def test_quota_bounds_the_grants_and_nproc_and_a_lower_one_recalls_them():
    bench = Bench(slots=4)
    with_policy(bench, users={"alice": Allowance(slots=3)})
    script = Script(bench)
    script.wants(99)
    assert len(script.numbers) == bench.running(script.job).elastic.slots == 3
    with_policy(bench, users={"alice": Allowance(slots=1)})
    script.programs_end()
    assert len(script.numbers) == 1


def test_drained_node_is_recalled_and_a_lost_one_is_withdrawn():
    bench = Bench()
    script = Script(bench)
    script.wants(2)
    bench.apply(events.Drain("n1", "repairs"))
    assert script.news.recalled == ("n1",)
    bench.lose("n2")
    assert [grant.node for grant in script.news.grants] == ["n1"]


def test_memory_is_booked_without_a_cpu_and_is_never_granted_twice():
    script, large = Script(Bench(nodes=("n1",))), Need(0, 5 << 30)
    script.wants(1)
    script.wants(2, large)
    assert [grant.need for grant in script.news.grants] == [PLAIN, large]


def test_stated_need_is_refused_and_a_learned_one_is_cut_down():
    script, stated = Script(Bench(nodes=("n1",))), Need(1, 900 << 30)
    script.wants(1, stated)
    ((need, cause),) = script.news.impossible
    assert need == stated and "mem=900G" in cause and "mem=8G" in cause
    script.wants(1, replace(stated, learned=True))
    assert script.news.grants[0].shares[0].memory == 8 << 30


def test_grants_survive_a_restart_and_the_accounts_have_their_time():
    bench = Bench()
    script = Script(bench)
    script.wants(2)
    bench.wait(10)
    script.wants(0, returned=(1,))
    bench.spooler.restart(bench.now)
    for node in ("n1", "n2"):
        bench.hello(node)
    bench.hello("master", (script.attempt, 0))
    assert script.numbers == [2] and script.news.asks
    bench.wait(5)
    bench.end_step(script.job, moved=2)
    assert bench.running(script.job).sweeping == {"n1", "n2"}
    bench.sweep(script.job)
    assert bench.spooler.records[-1].slot_seconds == 25
    assert not any(map(bench.state.scheduler.slots_used, ("n1", "n2")))


def test_parent_that_waits_for_its_child_lends_one_grant():
    bench = Bench(nodes=("n1",))
    script = Script(bench)
    script.wants(1)
    child = bench.submit(parent=script.job)
    assert not bench.running(child)
    bench.apply(events.Waits(script.attempt, 1))
    bench.wait(1)
    assert bench.running(child)


def test_waiting_programs_call_for_pilots_and_run_on_them_and_an_unused_one_is_idle():
    bench = login_node()
    join(bench, "s-1")
    script = Script(bench, placement=Placement.AUTO)
    assert bench.running(script.job).elastic.slots == 40
    script.wants(12)
    assert wanted(bench) == [2]
    join(bench, "s-2")
    assert len(script.numbers) == 8
    script.wants(0, returned=tuple(script.numbers))
    assert not any(bench.state.hosted[node] for node in ("s-1", "s-2"))
