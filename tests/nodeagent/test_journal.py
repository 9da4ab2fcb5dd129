import pytest

from nodeagent import journal
from nodeagent.core.effects import Erase, Remember
from nodeagent.core.state import AgentState, HeldAttempt
from nodeagent.journal import Journal
from nodeagent.protocol.attempt import AttemptId, Permit, User
from nodeagent.protocol.messages import Hello, Machine


def empty_state():
    return AgentState("node1", Hello("", "", 0, "", Machine(1, 1, 1, ""), ()), is_master=False)


def restored(path, key="key"):
    state, reopened = empty_state(), Journal(path, key)
    reopened.restore(state)
    return reopened.epoch, [attempt.job for attempt in state.attempts]


def remember(first, state, job):
    attempt = HeldAttempt(Permit(AttemptId(job, 1, 1), User("a", 1, 1), ()), step=0)
    state.attempts[attempt.permit.id] = attempt
    first.write([Remember(attempt)], state)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def test_entry_that_was_cut_short_is_dropped_and_damage_changes_the_epoch(path):
    first, state = Journal(path, "key"), empty_state()
    remember(first, state, 1)
    remember(first, state, 2)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert restored(path) == (first.epoch, [1])
    path.write_bytes(whole[:-9] + b"\xc1" * 9)
    assert restored(path)[0] != first.epoch


def test_another_spoolers_attempts_are_not_restored(path):
    remember(Journal(path, "key"), empty_state(), 1)
    assert restored(path, "other key")[1] == []


def test_journal_stays_small(path, monkeypatch):
    monkeypatch.setattr(journal, "MIN_GROWTH", 2000)
    first, state = Journal(path, "key"), empty_state()
    for job in range(500):
        remember(first, state, job)
        if job != 7:
            first.write([Erase(state.attempts.popitem()[0], 0)], state)
    assert path.stat().st_size < 4000
    assert restored(path) == (first.epoch, [7])
