"""A job goes only to queues and nodes that suit it and admit it, and to the best of them."""

import msgspec
import pytest

from benchmarks.simulation import GB, USERS, Simulation, site_with
from nodeagent.protocol.messages import Heartbeat
from spooler.model.needs import Needs
from spooler.model.policy import Policy
from spooler.model.refusal import Refusal
from spooler.model.site import AccessList, Project, Queue
from spooler.schedule.ads import check_policy


def hosts(cluster, **request):
    """Where the tasks of a large array start."""
    job = cluster.submit(tasks=100, **request)
    cluster.decide()
    cluster.offer(job, 0)
    started = [attempt for attempt in cluster.running.values() if attempt.id.job == job]
    for attempt in started:
        cluster.end(attempt.id)
    return list(dict.fromkeys(attempt.host for attempt in started))


@pytest.mark.parametrize(
    "change",
    [
        {"up": False},
        {"connected": False},
        {"drained": "repair"},
        {"disabled": frozenset({"all.q"})},
        {"suspended": frozenset({"all.q"})},
        {"errors": {"all.q": "prolog"}},
        {"mode": 0o110},
    ],
)
def test_closed_node_gets_no_work_until_it_opens(change):
    cluster = Simulation(2)
    before = {name: getattr(cluster.nodes["n0"], name) for name in change}
    cluster.change("n0", **change)
    assert hosts(cluster) == ["n1"]
    cluster.change("n0", **before)
    assert hosts(cluster) == ["n0", "n1"]


def test_node_mode_has_owner_group_and_other_bits():
    cluster = Simulation(1)
    cluster.change("n0", mode=0o110, user="dan", group="lab")
    assert [user for user in USERS if hosts(cluster, user=user)] == ["ann", "bob", "dan"]


def test_unprivileged_agent_serves_only_its_user():
    cluster = Simulation()
    cluster.add_node("own", uid=USERS["bob"].uid)
    assert [user for user in USERS if hosts(cluster, user=user)] == ["bob"]


def test_impossible_job_starts_when_a_suitable_node_joins():
    cluster = Simulation(1)
    job = cluster.submit(gpus=2)
    assert cluster.decide() == []
    assert not cluster.scheduler.could_ever_run(USERS["ann"], "ann", Needs(gpus=2))
    cluster.add_node("gpu", gpus=3)
    assert cluster.scheduler.could_ever_run(USERS["ann"], "ann", Needs(gpus=2))
    assert cluster.decide() == [job]
    assert cluster.attempt(job).grant.shares[0].gpus == (0, 1)
    cluster.scheduler.node_removed("gpu")
    assert not cluster.scheduler.could_ever_run(USERS["ann"], "ann", Needs(gpus=2))


def test_queue_is_named_by_alias_or_pattern_and_with_a_host():
    queues = [Queue("a.q", hosts=("n0",)), Queue("b.q", ("batch",), hosts=("n1", "n2"))]
    cluster = Simulation(3, queues=queues)
    assert hosts(cluster, queues=("batch",)) == ["n1", "n2"]
    assert hosts(cluster, queues=("*@N2", "a.*")) == ["n0", "n2"]
    assert cluster.scheduler.queue_named("batch").name == "b.q"
    found = cluster.scheduler.suitable(USERS["ann"], "ann", Needs(queues=("b.q",)))
    assert found == [("b.q", "n1"), ("b.q", "n2")]


def test_queues_share_their_node_and_fill_in_order():
    cluster = Simulation(1, queues=[Queue("a.q", order=2), Queue("z.q", slots=1, order=1)])
    cluster.submit(tasks=9)
    cluster.decide()
    assert [attempt.grant.queue for attempt in cluster.history] == ["z.q", "a.q", "a.q", "a.q"]
    assert cluster.scheduler.slots_used("n0", "a.q") == 3


def test_queue_limits_are_defaults_and_turn_away_longer_jobs():
    short = Queue("short", run_time=60, warning_time=50, memory_limit=GB)
    cluster = Simulation(1, queues=[short, Queue("long", order=1)])
    plain, long = cluster.submit(2), cluster.submit(run_time=61)
    cluster.decide()
    grant = cluster.attempt(plain).grant
    assert (grant.run_time, grant.warning_time, grant.shares[0].memory_limit) == (60, 50, 2 * GB)
    assert cluster.attempt(long).grant.queue == "long"


def test_access_lists_admit_by_user_and_group_and_denial_wins():
    lists = {"in": AccessList("in", ("@lab", "dan")), "out": AccessList("out", ("bob",))}
    queue = Queue("q", allowed=("in",), denied=("out",))
    cluster = Simulation(1, queues=[queue], access_lists=lists)
    assert [user for user in USERS if hosts(cluster, user=user)] == ["ann", "dan"]


def test_project_opens_a_queue_to_its_members():
    cluster = Simulation(
        1,
        queues=[Queue("q", projects=("p",))],
        projects={"p": Project("p", allowed=("in",))},
        access_lists={"in": AccessList("in", ("cat",))},
    )
    assert [user for user in USERS if hosts(cluster, user=user, project="p")] == ["cat"]
    assert hosts(cluster, user="cat") == []


def test_requirements_and_rank_see_the_admins_attributes():
    traits = {"n[12]": {"attributes": {"Speed": 1}}, "n2": {"attributes": {"Speed": 2}}}
    cluster = Simulation(3, policy={"nodes": traits})
    assert hosts(cluster, requirements="Speed > 0", rank="Speed") == ["n2", "n1"]
    assert hosts(cluster, requirements='Machine == "n0"') == ["n0"]
    for least in 1, 2:
        own = (("Least", "Base"), ("Base", str(least)))
        assert len(hosts(cluster, requirements="Speed >= MY.Least", attributes=own)) == 3 - least


def test_node_requirements_cannot_be_fooled_by_a_jobs_attribute():
    cluster = Simulation(2, policy={"nodes": {"n0": {"requirements": 'TARGET.Owner == "bob"'}}})
    assert hosts(cluster, attributes=(("owner", '"bob"'),)) == ["n1"]
    assert sorted(hosts(cluster, user="bob")) == ["n0", "n1"]


def test_requirement_on_the_load_or_the_clock_is_tried_again():
    cluster = Simulation(1)
    cluster.nodes["n0"].heartbeat = Heartbeat(0, load=5)
    calm = cluster.submit(requirements="LoadAvg < 1")
    late = cluster.submit(requirements="time() > 1100")
    cluster.run(50)
    assert cluster.started == {}
    cluster.nodes["n0"].heartbeat = Heartbeat(0, load=0)
    cluster.run(100)
    assert cluster.started[calm] < 1100 < cluster.started[late]


def test_node_rank_chooses_among_waiting_jobs():
    cluster = Simulation(2, 1, policy={"nodes": {"n1": {"rank": 'Owner == "bob"'}}})
    first, _, favoured = cluster.submit(), cluster.submit(), cluster.submit(user="bob")
    assert sorted(cluster.decide()) == [first, favoured]
    assert cluster.layout(favoured) == {"n1": 1}


def test_pool_admits_its_users_in_order_of_their_priority():
    pool = {"nodes": ["n0"], "allowed": ["@lab"], "priority": {"bob": 5}}
    cluster = Simulation(2, policy={"pools": {"lab": pool}})
    assert hosts(cluster, user="cat") == ["n1"]
    assert hosts(cluster, requirements='member("lab", Pools)') == ["n0"]
    cluster.submit(tasks=20)
    cluster.submit(tasks=20, user="bob")
    cluster.decide()
    on_pool = {a.id.job for a in cluster.running.values() if a.host == "n0"}
    assert [cluster.jobs[job].owner.name for job in on_pool] == ["bob"]


def test_scarce_machines_are_used_last():
    cluster = Simulation()
    cluster.add_node("gpu", gpus=1)
    cluster.add_node("single", slots=1)
    cluster.add_node("a")
    cluster.add_node("b")
    assert hosts(cluster) == ["a", "b", "single", "gpu"]


def test_node_is_left_for_a_later_job_that_can_use_no_other():
    cluster = Simulation(2, 1)
    jobs = [cluster.submit(), cluster.submit(queues=("*@n0",))]
    assert cluster.decide() == jobs


def test_new_configuration_applies_to_waiting_jobs():
    cluster = Simulation(1)
    job = cluster.submit(attributes=(("Pass", "true"),), requirements="Licensed")
    assert cluster.decide() == []
    traits = {"attributes": {"Licensed": True}, "requirements": "TARGET.Pass"}
    cluster.scheduler.configure(site_with({"nodes": {"*": traits}}))
    assert cluster.decide() == [job]


@pytest.mark.parametrize(
    "table",
    [
        {"half_life": 0},
        {"preempt": ["size"]},
        {"users": {"ann": {"factor": 0}}},
        {"consumables": {"matlab": -1}},
        {"nodes": {"*": {"attributes": {"Rack": {"row": 1}}}}},
        {"pool": {}},
    ],
)
def test_bad_policy_is_refused(table):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(table, Policy)


def test_bad_expression_in_the_policy_is_refused_with_its_place():
    with pytest.raises(Refusal, match=r'policy\.nodes\."gpu\*"\.rank'):
        check_policy(site_with({"nodes": {"gpu*": {"rank": "1 +"}}}).policy)


def test_memory_that_an_admin_states_is_what_jobs_share():
    cluster = Simulation(1, memory=16 * GB)
    cluster.submit(tasks=4, memory=20 * GB)
    assert not cluster.decide()
    cluster.scheduler.configure(site_with({"nodes": {"n0": {"attributes": {"Memory": 40_960}}}}))
    assert len(cluster.decide()) == 2


@pytest.mark.parametrize("attributes", [{"Memory": "4G"}, {"memory": 0}, {"Slots": 2}, {"Gpus": 1}])
def test_attribute_that_the_ledger_could_not_follow_is_refused(attributes):
    with pytest.raises(ValueError, match=r"megabytes|agent"):
        site_with({"nodes": {"n0": {"attributes": attributes}}})
