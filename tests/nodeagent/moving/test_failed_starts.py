"""A node is reported when programs keep failing to start there, unless it is their own fault."""

from types import SimpleNamespace

from nodeagent.moving import failed_starts
from nodeagent.moving.messages import ProgramId
from nodeagent.moving.state import MovingState
from nodeagent.protocol.attempt import AttemptId


def program(node):
    ask = SimpleNamespace(command=b"bwa", by_hand=False, service=False)
    return SimpleNamespace(id=ProgramId("master", AttemptId(7, 0, 1), "g"), node=node, ask=ask)


def reports(state, node, count, refused=True):
    tries = (failed_starts.on_failed(state, program(node), "no", refused) for _ in range(count))
    return [(told.message.node, told.message.started_elsewhere) for each in tries for told in each]


def test_refusals_count_only_while_the_same_command_starts_elsewhere():
    state = MovingState("master", True, 60, 0)
    assert reports(state, "n1", 9) == []
    failed_starts.on_started(state, program("n2"))
    assert reports(state, "n1", 5) == [("n1", True)]
    assert reports(state, "n2", 9) + reports(state, "n1", 9) == []


def test_a_start_ends_the_streak_and_a_missing_keeper_always_counts():
    state = MovingState("master", True, 60, 0)
    assert reports(state, "n1", 4, refused=False) == []
    failed_starts.on_started(state, program("n1"))
    assert reports(state, "n1", 4, refused=False) == []
    assert reports(state, "n1", 1, refused=False) == [("n1", False)]
