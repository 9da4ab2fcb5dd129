import random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from spooler.model.task_set import TaskSet

positions = st.sets(st.integers(0, 25))
steps = st.integers(1, 4)


@given(positions, positions, st.integers(0, 5), steps)
def test_it_behaves_like_a_set(left, right, first, step):
    a, b = ({first + step * at for at in side} for side in (left, right))
    x, y = TaskSet.of(a, step), TaskSet.of(b, step)
    assert (set(x | y), set(x & y), set(x - y)) == (a | b, a & b, a - b)
    assert len(x) == len(a)
    assert [task in x for task in range(120)] == [task in a for task in range(120)]


@given(positions, steps, st.integers(0, 60), st.integers(0, 60), steps)
def test_select_gives_the_members_in_a_range(at, step, first, last, stride):
    tasks = {1 + step * each for each in at}
    chosen = TaskSet.of(tasks, step).select(first, last, stride)
    assert set(chosen) == tasks & set(range(first, last + 1, stride))


def test_arrays_with_other_steps_meet_chunk_by_chunk():
    assert list(TaskSet.span(1, 9, 4).overlapping(TaskSet.of([6]))) == [5]
    assert list(TaskSet.span(1, 9).overlapping(TaskSet.of([4], 3))) == [4, 5, 6]


def test_a_set_with_many_gaps_agrees_with_a_plain_set_as_it_changes():
    chance, plain = random.Random(1), set(range(3, 3000, 6))
    tasks = TaskSet.of(plain, 3)
    for _ in range(300):
        first = chance.randrange(0, 3100, 3)
        some = set(chance.sample(range(first, first + 30, 3), chance.randrange(6)))
        other = TaskSet.of(some, 3)
        assert tasks & other == other & tasks == TaskSet.of(plain & some, 3)
        assert other - tasks == TaskSet.of(some - plain, 3)
        if chance.random() < 0.7:
            tasks, plain = tasks - other, plain - some
        else:
            tasks, plain = tasks | other, plain | some
        assert tasks == TaskSet.of(plain, 3)
        assert (len(tasks), first in tasks) == (len(plain), first in plain)


# Up to three ranges with strides, some of them far apart.
strided = st.tuples(st.sampled_from([0, 7, 300, 10**6]), st.integers(0, 900), st.integers(1, 5))
gappy = st.lists(strided, max_size=3).map(
    lambda ranges: {at for first, size, gap in ranges for at in range(first, first + size, gap)}
)


@settings(max_examples=60)
@given(gappy, gappy, steps)
def test_bitmaps_and_runs_give_the_same_sets(left, right, step):
    a, b = ({2 + step * at for at in side} for side in (left, right))
    x, y = TaskSet.of(a, step), TaskSet.of(b, step)
    for found, wanted in (x | y, a | b), (x & y, a & b), (x - y, a - b):
        found = msgpack.decode(msgpack.encode(found), type=TaskSet)
        assert (list(found), len(found)) == (sorted(wanted), len(wanted))
        assert found == TaskSet.of(wanted, step) and found.sound == bool(wanted)
        assert {task for task in range(400) if task in found} == wanted & set(range(400))


def test_gaps_are_stored_in_a_bit_each_and_released_runs_still_serve():
    even = TaskSet.span(1, 100_000) - TaskSet.span(1, 100_000).select(1, 100_000, 2)
    assert len(msgpack.encode(even - even.one(2))) < 13_000
    released = msgpack.decode(msgpack.encode([even.runs, 1]), type=TaskSet)
    assert released - even.one(2) == even - even.one(2)


def test_a_bitmap_from_outside_must_agree_with_its_span():
    assert not TaskSet(((1, 9000),), 1, b"\x55" * 100).sound
    assert not TaskSet(((1, 9),), 1, b"\0").sound
