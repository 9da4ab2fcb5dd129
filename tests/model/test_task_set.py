from hypothesis import given
from hypothesis import strategies as st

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
