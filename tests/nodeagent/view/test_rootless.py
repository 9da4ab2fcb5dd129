"""Agents that run as alice: node1 lets her open /dev/fuse, and node2 does not."""

import shlex
from pathlib import Path

import pytest

from tests.nodeagent.view import file_calls, mounted
from tests.testbed import Testbed, obstacle

DEVICE = """mount -t tmpfs tmpfs /mnt; mknod -m {} /mnt/fuse c 10 229
mount --bind /mnt/fuse /dev/fuse; install -d -o alice /home/alice"""


@pytest.fixture(scope="module")
def hosts():
    if why := obstacle() or mounted.obstacle():
        pytest.skip(why)
    with Testbed(nodes=2, slots=1, bare=True, private_home=True) as testbed:
        if testbed.attempt("alice", "unshare --map-root-user --mount true")[0]:
            pytest.skip("users may not make namespaces")
        groups = "sed 's/^carol:.*/&alice/' /etc/group > /run/group; cat /run/group > /etc/group"
        testbed.shell("root", groups)
        testbed.up()
        for node, mode in ("node1", 666), ("node2", 600):
            testbed.shell("root", DEVICE.format(mode), node)
            own_folder = "BPSPOOL_HOME=/home/alice/agent"
            testbed.start_agent(node, ["as-user", "alice", "env", own_folder])
        testbed.await_nodes()
        testbed.run("qmod", "-d", "all.q@node2", check=True)
        yield testbed


def test_file_system_calls_give_what_they_give_on_a_disk(hosts):
    calls = Path(file_calls.__file__).read_text().replace('os.chown, "file", 0, 0', "os.getuid")
    program = shlex.quote(f"import os; print(os.uname().nodename)\n{calls}")
    python = f"/usr/bin/python3 -c {program}"
    local, moved = (
        hosts.shell("alice", f"cd $(mktemp -d); {via} {python}").splitlines()
        for via in ("", "bpspool run")
    )
    assert moved == ["node1", *local[1:]]


def test_the_master_still_checks_each_access(hosts):
    hosts.shell("bob", "umask 077; echo private > /tmp/bobs; install -m 666 /dev/null /tmp/open")
    script = "hostname; cat /tmp/bobs; echo written > /tmp/open"
    said = hosts.shell("alice", f"bpspool run perl -e 'exec q(sh), q(-c), q({script})'")
    assert said.splitlines() == ["node1", "cat: /tmp/bobs: Permission denied"]
    assert hosts.shell("bob", "cat /tmp/open") == "written"


def test_database_in_wal_mode_and_a_mapped_file_are_shared_with_the_master(hosts):
    program = """import mmap, os, sqlite3, sys
with open("map", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
mapped[int(sys.argv[1])] = ord(os.uname().nodename[0])
for _ in range(10):
    database = sqlite3.connect("db", timeout=60, isolation_level=None)
    database.execute("update t set n = n + 1")
    database.close()"""
    query = """import sqlite3, sys
database = sqlite3.connect("db", isolation_level=None)
print(*(value for sql in sys.argv[1:] for row in database.execute(sql) for value in row))"""
    script = f"""truncate -s 2 map; ln -s /usr/bin/python3 stays; program={shlex.quote(program)}
    sql() {{ ./stays -ISc {shlex.quote(query)} "$@"; }}
    sql 'pragma journal_mode = wal' 'create table t as select 0 as n'
    ./stays -ISc "$program" 0 & /usr/bin/python3 -ISc "$program" 1; wait
    sql 'select n from t' 'pragma integrity_check'; cat map"""
    run = f"cd $(mktemp -d); bpspool run --stay stays sh -ec {shlex.quote(script)}"
    assert hosts.shell("alice", run).split() == ["wal", "20", "ok", "mn"]


def test_work_for_the_node_itself_gets_its_directory(hosts):
    script = (
        "cd $(mktemp -d); echo input > in; bpspool run --placement node sh -c 'hostname; cat in'"
    )
    assert hosts.shell("alice", script).split() == ["node1", "input"]


def test_doctor_says_why_the_other_has_no_view(hosts):
    checks = [
        each for each in hosts.ask("doctor", check=False)["checks"] if each["check"] == "view"
    ]
    findings = {node: check["finding"] for check in checks for node in check["nodes"]}
    assert findings["node1"] == "moved programs see the master's files"
    assert "cannot open /dev/fuse (Permission denied)" in findings["node2"]


def test_files_have_their_true_owners_and_groups(hosts):
    hosts.shell("root", "cd /tmp; touch roots his; chown bob:carol his; ln -sf his link")
    script = """stat -c %U:%G roots his link - < his
    find his -user bob; test -O his || echo not
    perl -e 'print join(" ", (stat "his")[4, 5]), "\\n"'; tar -c his | tar -tv | cut -d' ' -f2
    touch mine; chown bob mine 2>&1; stat -c %U mine"""
    moved = f"""perl -e 'exec "sh", "-c", "hostname; $ARGV[0]"' {shlex.quote(script)}"""
    local = hosts.shell("alice", f"cd /tmp; sh -c {shlex.quote(script)}").splitlines()
    assert hosts.shell("alice", f"cd /tmp; bpspool run {moved}").splitlines() == ["node1", *local]
    assert local[:2] == ["root:root", "bob:carol"]


def test_owner_can_give_a_file_to_another_of_her_groups(hosts):
    script = "hostname; id -Gn | grep -ow carol; touch ours; chgrp carol ours"
    moved = f"""perl -e 'exec "sh", "-ec", shift' '{script}'"""
    said = hosts.shell("alice", f"cd $(mktemp -d); bpspool run {moved}; stat -c %G ours")
    assert said.split() == ["node1", "carol", "carol"]
