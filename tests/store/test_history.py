"""The history's shortcuts give what reading all of it would, also after pruning."""

import asyncio
import os

import pytest

from nodeagent.protocol.attempt import Usage, User
from spooler.model.attempt import Record
from spooler.model.history import Search
from spooler.model.job import Job, JobSpec
from spooler.model.receipt import Receipt
from spooler.model.task_set import NO_TASKS, ONLY_TASK
from spooler.store.history import RECEIPT_SECONDS, RECEIPTS_AT_ONCE, StoredHistory
from spooler.store.store import Store

OWNERS = ("ann", "ann", "bob", "cat", "bob", "cat")


@pytest.fixture
def store(tmp_path):
    """Job N ended at time 10 N, after N seconds."""
    store = Store(tmp_path / "store")
    for number, owner in enumerate(OWNERS, 1):
        name, ended = f"step{number % 2}", 10 * number
        user, spec = User(owner, 1, 1), JobSpec(name, "native")
        store.batch.ended_jobs[number] = Job(number, user, "lab", 0, spec, NO_TASKS, ended=ended)
        facts = number, ONLY_TASK, False, name, owner, "lab", 0, ended, ended - number
        store.add_record(Record(*facts, usage=Usage(user_seconds=number, peak_memory=100)))
    assert store.commit()
    return store


@pytest.fixture
def history(store):
    return StoredHistory(store, lambda: asyncio.sleep(0))


def test_sums_follow_the_records_as_they_are_pruned(history):
    def totals(search):
        return asyncio.run(history.totals(search, ("owner",)))

    for kept, wall in (6, {"ann": 3, "bob": 8, "cat": 10}), (3, {"bob": 5, "cat": 10}), (0, {}):
        history.prune(60, 1000, kept)
        assert {each.key[0]: each.wall_seconds for each in totals(Search())} == wall
        assert totals(Search()) == totals(Search(started_after=0))


def test_pruning_twice_keeps_as_many_as_pruning_once(history):
    assert history.prune(60, 1000, 4, kept={1, 2}) == []
    assert history.prune(60, 1000, 4) == [1, 2]
    assert history.prune(60, 1000, 4) == []


@pytest.mark.parametrize(
    ("search", "jobs"),
    [
        (Search("step1"), [1, 3, 5]),
        (Search("step[!1]"), [2, 4, 6]),
        (Search("st*", {"owner": "bob"}), [3, 5]),
        (Search("step"), []),
    ],
)
def test_records_are_found_by_name_and_by_pattern(history, search, jobs):
    assert [record.job for _, record in asyncio.run(history.search(search))] == jobs


def test_old_receipts_go_a_few_at_a_time_unless_their_job_ended_lately(store, history):
    store.batch.receipts = {os.urandom(16): Receipt(1, 0) for _ in range(2 * RECEIPTS_AT_ONCE)}
    store.batch.receipts |= {b"old": Receipt(1, 0, [1]), b"recent": Receipt(1, 0, [6])}
    store.batch.receipts[b"new"] = Receipt(1, 59)
    assert store.commit()
    assert [history.prune_receipts(RECEIPT_SECONDS + 55) for _ in range(3)] == [True, True, False]
    left = store.database.execute("SELECT request FROM receipts").fetchall()
    assert left == [(b"new",), (b"recent",)]
