import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.dialects.durations import (
    GRID_ENGINE,
    PBS,
    PLAIN,
    SLURM,
    format_duration,
    parse_duration,
    read_duration,
)
from spooler.model.refusal import Refusal


@pytest.mark.parametrize(
    ("text", "plain", "grid_engine", "pbs", "slurm"),
    [
        ("90", 90, 90, 90, 5400),
        ("1.5", 1.5, 1.5, 1.5, None),
        ("2:03", 123, None, 123, 123),
        ("1:02:03", 3723, 3723, 3723, 3723),
        ("1::", None, 3600, None, None),
        ("1:0:0:1", None, None, 86_401, None),
        ("1-2", None, None, None, 93_600),
        ("1-0:01", None, None, None, 86_460),
        ("1-0:0:1", None, None, None, 86_401),
        *((wrong, None, None, None, None) for wrong in ("", "-1", "1e3", "\u0663", "9" * 400)),
    ],
)
def test_each_scheduler_counts_the_fields_its_own_way(text, plain, grid_engine, pbs, slurm):
    found = [read_duration(text, grammar) for grammar in (PLAIN, GRID_ENGINE, PBS, SLURM)]
    assert found == [plain, grid_engine, pbs, slurm]


@given(st.integers(0, 10**9))
def test_what_is_written_reads_back(seconds):
    assert read_duration(format_duration(seconds), GRID_ENGINE) == seconds
    assert read_duration(format_duration(seconds, "{days}-{hours:02}"), SLURM) == seconds


def test_a_unit_may_follow_a_number_up_to_a_stated_limit():
    assert parse_duration(" 1.5 H") == 5400
    with pytest.raises(Refusal, match="limit of 10,000,000,000,000 seconds"):
        parse_duration("9999999999d")
