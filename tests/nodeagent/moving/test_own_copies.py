"""With no view, a node's own copy of a file stands for the master's only if it is the same."""

import json

import pytest

from tests.testbed import Testbed, obstacle

LAY = "mount -t tmpfs -o mode=755 tmpfs /opt; mkdir /opt/db; echo $0 > /opt/db/params"


@pytest.fixture(scope="module")
def testbed():
    if reason := obstacle():
        pytest.skip(reason)
    with Testbed(nodes=1, settings="view = false\n") as running:
        running.run("sh", "-ec", LAY, "0.05", check=True)
        yield running


@pytest.mark.parametrize(
    ("theirs", "day", "words", "host"),
    [
        ("0.05", "2021-01-01", ["/opt/db/params"], "node1"),
        ("0.01", "2021-01-01", ["/opt/db/params"], "master"),
        ("0.01", "2020-01-01", ["/opt/db/params"], "master"),
        ("0.01", "2020-01-01", ["-I/opt/db"], "master"),
    ],
    ids=["equal content", "equal size", "equal size and time", "directory"],
)
def test_program_moves_only_if_it_would_read_the_same(testbed, theirs, day, words, host):
    testbed.run("sh", "-ec", LAY, theirs, node="node1", check=True)
    testbed.run("touch", "-d", day, "/opt/db/params", node="node1", check=True)
    testbed.run("touch", "-d", "2020-01-01", "/opt/db/params", check=True)
    command = ("bpspool", "run", "perl", "-p", "-e", "1", *words)
    assert testbed.run(*command, user="alice", input="0.05\n", check=True).stdout == "0.05\n"
    job = testbed.ask("jobs", "--all", "--user", "alice")[-1]["id"]
    trace = json.loads(testbed.bpspool("trace", job, "--json", user="alice", check=True).stdout)
    assert [program["host"] for program in trace["programs"]] == [host]


def test_naming_the_folder_of_devices_keeps_no_program_on_the_master(testbed):
    own = "mount -t tmpfs -o mode=755 tmpfs /dev; mknod -m 666 /dev/null c 1 3"
    testbed.run("sh", "-ec", own, node="node1", check=True)
    code = 'use Sys::Hostname; open F, "/dev/" . "null" or die; print hostname'
    try:
        assert testbed.run("bpspool", "run", "perl", "-e", code, user="alice").stdout == "node1"
    finally:
        testbed.run("umount", "-l", "/dev", node="node1", check=True)
