"""bpctl's changes, as bpstat and bpsh show them."""

import pytest

from spooler.dialects.bproc.node_list import compact
from tests.cluster import Cluster


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("bpctl"), nodes=2) as cluster:
        cluster.bpspool("node", "invite", "never-joined", check=True)
        yield cluster


def rows(cluster, *arguments):
    listing = cluster.run("bpstat", *arguments, check=True).stdout
    return [" ".join(line.split()) for line in listing.splitlines()]


def test_bpstat_groups_nodes_that_are_alike(own):
    assert rows(own) == [
        "Node(s) Status Mode User Group",
        "0-1 up ---x--x--x root root",
        "2 down ---x--x--x root root",
    ]
    assert rows(own, "-n", "node2", "master") == ["-1", "1"]
    assert rows(own, "-t", "allup") == ["2"]
    assert rows(own, "-lR")[1].startswith("2 never-joined down")


def test_node_that_is_down_is_refused_or_left_out(own):
    named, everywhere = own.run("bpsh", "0,2", "echo"), own.run("bpsh", "-sp", "all", "echo", "a")
    assert (named.returncode, named.stdout) == (1, "")
    assert everywhere.stdout == "0: a\n1: a\n"
    assert all("node 2 (never-joined) is down" in done.stderr for done in (named, everywhere))


@pytest.mark.parametrize("state", ["unavailable", "error"])
def test_state_keeps_work_away_until_it_is_up_again(own, state):
    own.run("bpctl", "-S", "1", "-s", state, check=True)
    assert rows(own, "-s", "0-1") == ["up", state]
    assert state in own.run("bpsh", "1", "true").stderr
    assert own.run("bpsh", "-ap", "echo", "a").stdout == "0: a\n"
    own.run("bpctl", "-S", "1", "-s", "up", check=True)
    assert own.run("bpsh", "1", "true").returncode == 0


def test_mode_user_and_group_change_one_at_a_time(own):
    own.run("bpctl", "-S", "0", "-m", "110", "-u", "daemon", check=True)
    own.run("bpctl", "--slave", "0", "--group", "daemon", check=True)
    assert rows(own, "0")[1] == "0 up ---x--x--- daemon daemon"
    own.run("bpctl", "-S", "0", "-m", "0111", "-u", "0", "-g", "root", check=True)
    assert rows(own, "0")[1] == "0 up ---x--x--x root root"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("-R", "-R is not supported"),
        ("--pwroff", "--pwroff is not supported"),
        ("-s reboot", "reboot is not supported"),
        ("-s sideways", "use up, unavailable or error"),
        ("-s error -m 999", "not a mode"),
        ("-s error -u no-such-user", "no user"),
        ("", "name the nodes and a change"),
    ],
)
def test_what_cannot_be_done_is_refused_whole(own, change, cause):
    done = own.run("bpctl", "-S", "0", *change.split())
    assert done.returncode == 1
    assert cause in done.stderr
    assert rows(own, "-s", "0") == ["up"]


def test_master_is_in_no_range():
    assert compact([5, -1, 0, 1, 2, 7, 8]) == "-1,0-2,5,7-8"
