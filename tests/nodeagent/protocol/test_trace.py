import os

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol.trace import parse_trace, read_trace

SHELL = "X 1000000 10 9 1.0.1 why /bin/sh sh"
HEAVY = "X 2000000 11 10 1.0.1 why /heavy heavy"


def parse(*lines):
    return parse_trace("".join(f"{line}\n" for line in lines).replace(" ", "\t").encode(), "m")


def test_moved_program_has_its_own_usage_and_not_its_ghosts():
    ending = ("E 5000000 11 11 768 2000000 500000 4", "R 6000000 11 10 768 1 1 1")
    [heavy] = parse(HEAVY, "M 2000001 11 3 n1", *ending).programs
    assert (heavy.host, heavy.slot, heavy.seconds, heavy.status) == ("n1", 3, 3, 3)
    assert (heavy.cpu_seconds, heavy.peak_memory) == (2.5, 4096)


def test_ghost_may_write_before_its_spawner():
    assert parse("M 2000001 11 3 n1", HEAVY).programs[0].moved


def test_cpu_of_a_shell_leaves_out_what_its_subshells_waited_for():
    reaped = ("R 3000000 11 12 0 4000000 0 1", "R 4000000 12 10 0 4000000 0 1")
    shell, heavy = parse(SHELL, HEAVY, *reaped, "R 5000000 10 9 0 5000000 0 1").programs
    assert (shell.cpu_seconds, heavy.cpu_seconds) == (1, 4)


def test_failed_exec_leaves_its_caller_running():
    failed = ("X 2000000 10 9 1.0.1 why /cut cut", "F 2000001 10")
    [shell] = parse(SHELL, *failed, "R 3000000 10 9 0 0 0 1").programs
    assert (shell.replaced, shell.seconds, shell.status) == (False, 2, 0)


def test_damaged_lines_are_counted_and_skipped():
    trace = parse("rubbish", "X 1 2", "R 1 x 0 0 0 0 0", "X " + "9" * 5000 + " 1", SHELL)
    assert (len(trace.programs), trace.damaged_lines) == (1, 4)


def test_line_still_being_written_is_not_damage():
    assert parse_trace(b"X\t10", "m").damaged_lines == 0


def test_named_pipe_in_place_of_the_file_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "1")
    assert read_trace(tmp_path / "1", "m").programs == []


FIELDS = st.sampled_from([b"1", b"2", b"-1", b"9" * 18, b"\\+"]) | st.binary(max_size=4)
LINES = st.tuples(st.sampled_from(b"X F M S E R".split()), st.lists(FIELDS, max_size=8))


@given(st.lists(LINES))
def test_any_lines_give_a_trace_that_is_valid_json(lines):
    content = b"".join(b"\t".join([kind, b"5", b"1", *rest]) + b"\n" for kind, rest in lines)
    trace = parse_trace(content, "m")
    assert len(msgspec.json.decode(msgspec.json.encode(trace.programs))) <= len(lines)
