"""A wrong command line or join file gets one line in our own words."""

import subprocess

import pytest

from tests.cluster import BPSPOOL


def refusal(*argv):
    done = subprocess.run([*BPSPOOL, *argv], capture_output=True, text=True)
    assert done.returncode and len(done.stderr.splitlines()) == 1
    return done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --slots 0 x", "--slots takes a whole number from 1 up to 1,000,000"),
        ("run --slots two x", "--slots takes a whole number from 1 up to 1,000,000"),
        ("run --placement here x", "--placement takes one of auto, master, node"),
        ("run --slot 2 x", "there is no option --slot; try --slots"),
        ("run --slots", "--slots needs a value"),
        ("run", "SCRIPT is missing"),
        ("node add", " [USER@]HOST is missing"),
        ("run \u2013slots 2 x", "a typeset dash"),
        ("run --stay perl,R x", "--stay: the pattern 'perl,R' is a list"),
        ("wait --timeout soon 1", "--timeout takes a number from 0"),
        ("why 1 2", "it has no use for 2"),
        ("why 1 --json=yes", "--json takes no value"),
        ("why one", "'one' is not a whole job"),
        ("node frob", "there is no command frob"),
    ],
)
def test_a_wrong_command_line(line, message):
    assert message in refusal(*line.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"version": 1, "no', "it is cut short"),
        (b'{"version": 1}', "`node` is missing"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b" " * 70_000, "64 kB at most"),
    ],
    ids=["cut", "partial", "wide", "large"],
)
def test_a_wrong_join_file(tmp_path, content, message):
    (tmp_path / "join").write_bytes(content)
    assert message in refusal("agent", "--join", tmp_path / "join")
