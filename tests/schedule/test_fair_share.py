"""Whose turn it is: priorities, decaying usage, quotas and consumables."""

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.scheduling import FACTORS, mixed_workload
from benchmarks.simulation import GB, Simulation, site_with
from spooler.model.snapshot import UsageSnapshot


def test_one_users_jobs_start_by_priority_and_then_by_id():
    cluster = Simulation(1, 1)
    for number, priority in enumerate([0, -5, 0, 7, 0, 7]):
        cluster.submit(priority=priority, memory=number % 2 * GB, lasts=1)
    cluster.run(10)
    assert list(cluster.started) == [4, 6, 1, 3, 5, 2]


def test_altered_and_withdrawn_jobs_change_their_places():
    cluster = Simulation(1, 1)
    jobs = [cluster.submit(lasts=1) for _ in range(4)]
    cluster.jobs[4].spec = replace(cluster.jobs[4].spec, priority=1)
    cluster.offer(4, 1)
    cluster.offer(1, 0)
    cluster.offer(2, 0)
    cluster.offer(2, 1)
    cluster.run(10)
    assert list(cluster.started) == [jobs[3], jobs[1], jobs[2]]


@pytest.mark.parametrize(("priority_first", "slots"), [(False, 2), (True, 4)])
def test_priority_counts_against_other_users_only_if_the_site_says(priority_first, slots):
    cluster = Simulation(1, policy={"priority_first": priority_first})
    cluster.submit(tasks=9)
    cluster.submit(tasks=9, user="bob", priority=100)
    cluster.decide()
    assert cluster.slots_of("bob") == slots


def test_group_share_is_split_among_its_members():
    policy = {"groups": {"lab": {"factor": 2}, "office": {}}, "users": {"ann": {"factor": 3}}}
    cluster = Simulation(6, policy=policy)
    for user in "ann", "bob", "cat":
        cluster.submit(tasks=100, user=user)
    cluster.decide()
    assert [cluster.slots_of(user) for user in ("ann", "bob", "cat")] == [12, 4, 8]
    rows = {row.name: row for row in cluster.scheduler.shares(cluster.now)}
    assert (rows["ann"].target, rows["ann"].group, rows["ann"].waiting) == (0.5, "lab", 88)


def test_past_usage_counts_decays_and_survives_a_restart():
    cluster = Simulation(1, policy={"half_life": 100})
    cluster.submit(4, lasts=100)
    cluster.run(200)
    stored = msgspec.msgpack.encode(cluster.scheduler.usage_snapshot())
    restarted = Simulation(1, 1, policy={"half_life": 100})
    restarted.now = cluster.now
    restarted.scheduler.restore_usage(msgspec.msgpack.decode(stored, type=UsageSnapshot))
    assert [row.usage for row in restarted.scheduler.shares(cluster.now)] == [pytest.approx(1)]
    _, newcomer = restarted.submit(), restarted.submit(user="bob")
    assert restarted.decide() == [newcomer]


def test_quotas_cap_users_and_groups():
    policy = {"users": {"*": {"slots": 3}, "dan": {"slots": 1}}, "groups": {"lab": {"slots": 4}}}
    cluster = Simulation(9, policy=policy)
    for user in "ann", "bob", "cat", "dan":
        cluster.submit(tasks=9, user=user)
    cluster.decide()
    assert [cluster.slots_of(user) for user in ("ann", "bob", "cat", "dan")] == [2, 2, 3, 1]


def test_new_group_quota_counts_what_already_runs():
    cluster = Simulation(2)
    cluster.submit(3)
    cluster.decide()
    cluster.scheduler.configure(site_with({"groups": {"lab": {"slots": 4}}}))
    job = cluster.submit(tasks=5, user="bob")
    assert cluster.decide() == [job]


def test_job_that_needs_many_licences_is_not_starved_and_blocks_no_others():
    cluster = Simulation(3, policy={"consumables": {"matlab": 2}})
    for lasts in 5, 10:
        cluster.submit(consumables=(("matlab", 1),), lasts=lasts)
    cluster.submit(consumables=(("matlab", 3),))
    both = cluster.submit(consumables=(("matlab", 2),), lasts=1)
    later = cluster.submit(consumables=(("matlab", 1),), tasks=50, lasts=7)
    unrelated = cluster.submit()
    cluster.run(60)
    assert [cluster.started[job] for job in (unrelated, both, later)] == [1000, 1010, 1011]


def test_saturated_cluster_is_full_and_fair():
    utilisation, shares = mixed_workload(nodes=32, hours=10)
    assert utilisation >= 0.95
    assert shares == pytest.approx({user: n / 10 for user, n in FACTORS.items()}, abs=0.01)
