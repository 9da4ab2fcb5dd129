"""Hosts' consumables, exclusive use, quotas, defaults and caps hold for every grant."""

from collections import Counter

import msgspec
import pytest

from benchmarks.simulation import GB, Simulation, site_with
from spooler.dialects.gridengine import complex_text, quota_text
from spooler.dialects.gridengine.definitions import read_queue
from spooler.model.resources import ExecutionHost, Requests
from spooler.model.site import AccessList, HostGroup

TABLE = b"""
scratch   scr  MEMORY <=   YES    YES  0    0
seat      seat INT    <=   YES    JOB  0    0
dongle    dg   INT    <=   YES    HOST 0    0
exclusive excl BOOL   EXCL YES    YES  0    1000
rack      rack STRING ==   YES    NO   NONE 0
"""
ALONE = {"exclusive": True, "resources": (("exclusive", "true"),)}


def site(*rules, table=TABLE, queue="", requests=None, policy=None, **hosts):
    """Each keyword is a host with its values. n0 and n1 form @big, and ann and bob @staff."""
    text = "".join(f"limit {rule}\n" for rule in rules)
    sets = quota_text.read(f"{{\nname cap\n{text}}}".encode(), "cap") if rules else []
    return {
        "policy": policy,
        "queues": [read_queue(f"qname all.q\n{queue or 'pe_list smp mpi'}".encode(), "all.q")],
        "resources": {row.name: row for row in complex_text.read(table, "table")},
        "hosts": {
            name: values
            if isinstance(values, ExecutionHost)
            else ExecutionHost(name, (*values.items(),))
            for name, values in hosts.items()
        },
        "quotas": {each.name: each for each in sets},
        "host_groups": {
            "@big": HostGroup("@big", ("@first", "n1.example.org")),
            "@first": HostGroup("@first", ("n0",)),
        },
        "access_lists": {"staff": AccessList("staff", ("@lab",))},
        "requests": msgspec.convert(requests or {}, Requests),
    }


def started(cluster, *slots, **request):
    """The slots that a large array gets on each node."""
    job = cluster.submit(*slots, **{"tasks": 100, **request})
    cluster.decide()
    held = Counter()
    for attempt in cluster.running.values():
        if attempt.id.job == job:
            held.update({share.node: len(share.slots) for share in attempt.grant.shares})
    return dict(held)


def why(cluster):
    return " ".join(cluster.scheduler.explain(cluster.jobs[max(cluster.jobs)], cluster.now).lines())


def test_job_for_a_host_group_runs_on_its_hosts_and_those_of_its_inner_groups():
    assert started(Simulation(3, **site()), queues=("all.q@@big",)) == {"n0": 4, "n1": 4}


def test_hosts_own_slots_beat_those_of_its_group():
    cluster = Simulation(4, **site(queue="hostlist @big n2\nslots 1,[@big=2],[n1=3]"))
    assert started(cluster) == {"n0": 2, "n1": 3, "n2": 1}


def test_queue_has_its_own_access_and_limits_on_each_host():
    queue = "user_lists NONE,[@big=staff]\nh_rt 60,[n1=600]"
    assert started(Simulation(3, **site(queue=queue)), user="cat") == {"n2": 4}
    assert started(Simulation(3, **site(queue=queue)), run_time=300) == {"n1": 4}


def test_host_admits_by_its_access_list():
    cluster = Simulation(2, **site(n0=ExecutionHost("n0", denied=("staff",))))
    assert (started(cluster), started(cluster, user="cat")) == ({"n1": 4}, {"n0": 4})


def test_consumable_of_a_host_is_counted_for_each_slot_and_freed():
    cluster = Simulation(3, **site(n0={"scratch": "3G"}, n1={"scratch": "1G"}))
    assert started(cluster, consumables=(("scratch", GB),)) == {"n0": 3, "n1": 1}
    assert "waits for scratch on n0" in why(cluster)
    cluster.end(next(iter(cluster.running)))
    assert len(cluster.decide()) == 1


@pytest.mark.parametrize(("name", "slots"), [("scratch", 2), ("seat", 12), ("dongle", 8)])
def test_site_wide_consumable_is_charged_by_slot_task_or_node(name, slots):
    cluster = Simulation(3, **site(policy={"consumables": {name: 2}}, **{"global": {name: "2"}}))
    asked = {"max_slots": 12, "environment": "mpi", "consumables": ((name, 1),)}
    assert sum(started(cluster, tasks=1, **asked).values()) == slots


def test_default_amount_binds_jobs_that_ask_for_none():
    cluster = Simulation(2, **site(table=b"scratch s MEMORY <= YES YES 1G 0", n0={"scratch": "2G"}))
    assert started(cluster) == {"n0": 2, "n1": 4}


def test_host_states_its_memory_and_gpus():
    described = site(n0={"h_vmem": "2G", "gpu": "3"})
    assert started(Simulation(1, **described), memory=GB) == {"n0": 2}
    assert started(Simulation(2, **described), gpus=1) == {"n0": 3}


def test_value_of_a_queue_beats_that_of_its_host():
    described = site(queue="complex_values NONE,[n1=rack=a2]", n0={"rack": "a1"}, n1={"rack": "b"})
    assert started(Simulation(3, **described), resources=(("rack", "a*"),)) == {"n0": 4, "n1": 4}


def test_forced_resource_keeps_other_jobs_off_its_hosts():
    cluster = Simulation(2, **site(table=b"big big BOOL == FORCED NO 0 0", n0={"big": "true"}))
    assert (started(cluster), started(cluster, resources=(("big", "1"),))) == ({"n1": 4}, {"n0": 4})


def test_exclusive_job_has_its_host_to_itself_and_only_the_slots_that_it_asked_for():
    cluster = Simulation(2, **site(n0={"exclusive": "true"}))
    assert (started(cluster, **ALONE), started(cluster)) == ({"n0": 1}, {"n1": 4})


def test_small_jobs_do_not_starve_an_exclusive_one():
    cluster = Simulation(1, **site(n0={"exclusive": "true"}))
    started(cluster, tasks=2)
    alone = cluster.submit(**ALONE)
    cluster.submit(tasks=100)
    for attempt in list(cluster.running):
        assert cluster.decide() == []
        cluster.end(attempt)
    assert cluster.decide() == [alone]


@pytest.mark.parametrize(
    ("rules", "totals"),
    [
        (["users {*} to slots=2"], [2, 2, 2]),
        (["users * to slots=2"], [2, 0, 0]),
        (["users @staff,!bob to slots=1", "users {*} to slots=3"], [1, 3, 3]),
        (["users {*} hosts {*} to slots=1"], [3, 3, 3]),
        (["users {*} hosts @big to slots=1", "users {*} to slots=2"], [3, 3, 1]),
        (["hosts {*} to slots=$num_proc*0.5"], [6, 0, 0]),
        (["projects !* pes !* queues all.q to slots=5"], [5, 0, 0]),
        (["pes * to slots=0"], [12, 0, 0]),
        (["users {*} to h_vmem=3G"], [3, 3, 3]),
    ],
)
def test_first_matching_rule_of_a_quota_binds(rules, totals):
    cluster = Simulation(3, **site(*rules))
    users = ("ann", "bob", "cat")
    assert [sum(started(cluster, user=user, memory=GB).values()) for user in users] == totals


def test_quota_that_hosts_share_binds_a_job_that_spans_them():
    cluster = Simulation(2, **site("hosts @big to slots=5"))
    assert started(cluster, 6, environment="mpi") == {}
    assert not cluster.scheduler.explain(cluster.jobs[1], cluster.now).possible
    assert sum(started(cluster, max_slots=8, environment="mpi").values()) == 5


def test_new_quota_counts_what_already_runs():
    cluster = Simulation(1, **site())
    started(cluster, tasks=2)
    cluster.scheduler.configure(site_with(**site("users {*} to slots=3")))
    assert started(cluster) == {"n0": 1}
    assert "the quota cap/1 (slots, user ann): 3 of 3 in use" in why(cluster)


def test_nobody_is_evicted_for_a_job_that_a_hosts_consumable_keeps_waiting():
    cluster = Simulation(1, **site(policy={"preempt": ["priority"]}, n0={"seat": "1"}))
    started(cluster, tasks=1, priority=9, consumables=(("seat", 1),))
    started(cluster)
    assert started(cluster, priority=5, consumables=(("seat", 1),)) == {}
    assert not cluster.evicted


@pytest.mark.parametrize(
    "described", [site("users {*} to slots=2"), site(policy={"users": {"*": {"slots": 2}}})]
)
def test_local_job_counts_against_a_quota_and_one_that_only_waits_does_not(described):
    cluster = Simulation(1, **described)
    started(cluster, tasks=1)
    waiter, local = cluster.submit(0), cluster.submit(0, tasks=5, local=True)
    assert cluster.decide() == [waiter, local]
    assert "2 of 2 in use" in why(cluster)


def test_default_gives_way_to_a_queues_lower_limit_and_a_cap_is_the_last_default():
    requests = {"default": {"run_time": 600}, "max": {"memory": GB}}
    cluster = Simulation(2, slots=1, **site(queue="h_rt INFINITY,[n1=60]", requests=requests))
    started(cluster)
    grants = [attempt.grant for attempt in cluster.running.values()]
    limits = {(g.nodes[0], g.run_time, g.shares[0].memory_limit) for g in grants}
    assert limits == {("n0", 600, GB), ("n1", 60, GB)}


def test_cap_on_slots_binds_ranges_and_whole_nodes():
    described = site(requests={"max": {"slots": 6}})
    assert sum(started(Simulation(3, **described), tasks=1, max_slots=99).values()) == 6
    assert started(Simulation(3, **described), whole_nodes=2) == {}
