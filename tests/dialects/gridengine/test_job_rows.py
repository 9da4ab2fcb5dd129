"""Task lists are written as Grid Engine writes them."""

import re

from hypothesis import given
from hypothesis import strategies as st

from spooler.dialects.gridengine.job_rows import range_list
from spooler.model.task_set import TaskSet


def test_pairs_are_listed_and_evenly_spaced_tasks_are_a_range():
    tasks = TaskSet.span(1, 20) - TaskSet.of([3, 6, 8, 10, 12, 17])
    assert range_list(tasks) == "1,2,4,5,7-11:2,13-16:1,18-20:1"


@given(st.sets(st.integers(0, 40), min_size=1), st.integers(1, 3))
def test_list_names_exactly_its_tasks(positions, step):
    tasks = TaskSet.of((1 + step * each for each in positions), step)
    parts = re.findall(r"(\d+)(?:-(\d+):(\d+))?", range_list(tasks))
    ranges = (range(int(a), int(b or a) + 1, int(c or 1)) for a, b, c in parts)
    assert [task for each in ranges for task in each] == list(tasks)
