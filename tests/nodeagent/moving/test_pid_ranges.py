"""The hub gives each node of an attempt pids that no other host of it gives out."""

from itertools import combinations

import pytest

from nodeagent.migration.attempt_files import AttemptFiles
from nodeagent.moving import machine, pids
from nodeagent.moving.messages import Abilities
from nodeagent.protocol.attempt import AttemptId

ATTEMPT = AttemptId(1, 1, 1)
LARGEST = 1 << 22


def hub(nodes, master_limit, node_limit, last_pid=5000):
    state = machine.new_state("master", True, 60, 0)
    state.pid_limit, state.last_pid = master_limit, last_pid
    state.nodes |= {f"node{number}": Abilities(pid_limit=node_limit) for number in range(nodes)}
    return state


def give(state, nodes, attempt=ATTEMPT):
    return [kept for node in nodes for kept in pids.give_range(state, attempt, f"node{node}")]


def overlap(given):
    pairs = combinations((each.pids for each in given), 2)
    return any(one.first < other.end and other.first < one.end for one, other in pairs)


@pytest.mark.parametrize("nodes", [2, 1000])
def test_ranges_lie_above_the_masters_pids_where_there_is_room(nodes):
    given = give(hub(nodes, 32768, LARGEST), range(nodes))
    assert len(given) == nodes
    assert not overlap(given)
    assert all(32768 <= each.pids.first < each.pids.end <= LARGEST for each in given)


@pytest.mark.parametrize("limit", [32768, LARGEST])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.99])
def test_ranges_otherwise_lie_far_from_the_masters_counter(limit, share):
    last_pid = int(limit * share)
    given = give(hub(12, limit, limit, last_pid), range(12))
    assert not overlap(given)
    for each in given:
        assert 300 <= each.pids.first < each.pids.end <= limit
        assert (each.pids.first - last_pid) % limit > limit // 3


def test_jobs_on_one_node_get_different_ranges():
    state = hub(2, LARGEST, LARGEST)
    assert not overlap(
        [kept for job in range(100) for kept in give(state, [0], AttemptId(job, 1, 1))]
    )


def test_restarted_hub_gives_no_range_twice(tmp_path):
    before = give(hub(4, 32768, LARGEST), [0, 1])
    for kept in before:
        AttemptFiles(tmp_path, None).keep_pid_range(kept)
    state = hub(4, 32768, LARGEST)
    for found in AttemptFiles(tmp_path, None).pid_ranges():
        machine.handle(state, found, 0)
    after = give(state, range(4))
    assert [each.node for each in after] == ["node2", "node3"]
    assert not overlap(before + after)
