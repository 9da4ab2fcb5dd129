"""A cluster in which node1 has no FUSE, node2 has another architecture, and node3 is fit."""

import json
import os
import shlex

import pytest

from tests.nodeagent.view import mounted
from tests.testbed import Testbed, obstacle

WHERE = "perl -e 'exec q(hostname)'"
CHOMP = "chomp($_ = <STDIN>); "


@pytest.fixture(scope="module")
def testbed():
    if reason := obstacle() or mounted.obstacle():
        pytest.skip(reason)
    with Testbed(nodes=3, slots=1, bare=True) as hosts:
        if hosts.run("linux32", "uname", "-m").stdout.strip() in ("", os.uname().machine):
            pytest.skip("this kernel has no second personality")
        hide = "touch /run/none; mount --bind -o ro /run/none /dev/fuse"
        hosts.run("sh", "-ec", hide, node="node1", check=True)
        hosts.up()
        hosts.start_agent("node1")
        hosts.start_agent("node2", ["linux32"])
        hosts.start_agent("node3")
        hosts.await_nodes()
        hosts.run("qmod", "-d", "all.q@node3", check=True)
        yield hosts


@pytest.fixture
def with_node3(testbed):
    testbed.run("qmod", "-e", "all.q@node3", check=True)
    yield
    testbed.run("qmod", "-d", "all.q@node3", check=True)


def run(testbed, *argv):
    return testbed.run(*argv, user="alice", check=True).stdout.split()


def reasons(testbed):
    jobs = json.loads(testbed.bpspool("jobs", "--all", "--json", user="alice").stdout)
    job = max(int(each["id"]) for each in jobs)
    return " ".join(program["reason"] for program in testbed.ask("trace", job)["programs"])


def test_programs_avoid_a_foreign_node_and_without_fuse_need_shared_files(testbed):
    script = f"{WHERE}; {WHERE}; {WHERE}; cd /tmp; {WHERE}"
    hosts = run(testbed, "bpspool", "run", "--slots=2", "sh", "-c", script)
    assert hosts == ["node1", "node1", "node1", "master"]
    assert "node1 cannot see its directory, /tmp" in reasons(testbed)


def test_a_program_that_a_node_without_fuse_refuses_goes_to_one_with_a_view(testbed, with_node3):
    program = "perl -e 'print grep(/NEEDS_VIEW/, keys %ENV), <>; exec q(hostname)'"
    script = f"{WHERE}; {WHERE}; cd /tmp; for n in 1 2 3; do echo $n | {program}; done"
    first, second, *rest = run(testbed, "bpspool", "run", "--slots=3", "sh", "-c", script)
    assert {first, second} == {"node1", "node3"}
    assert rest == ["1", "node3", "2", "node3", "3", "node3"]


@pytest.mark.parametrize("mode", ["<", ">"])
def test_without_fuse_a_file_of_the_scripts_that_only_a_file_names_fails_the_job(testbed, mode):
    program = f"""perl -e 'chomp($_ = <STDIN>); open F, "{mode}", $_' < list"""
    script = f"echo /tmp/named{ord(mode)} > list; echo text > $(cat list); {program}; true"
    done = testbed.run("bpspool", "run", "--slots=2", "sh", "-c", script, user="alice")
    assert done.returncode and "node1 cannot see the script's /tmp/named" in done.stderr


def unforeseen(testbed, name, prepare, code):
    """Runs Perl code with $_ set to a path in /tmp that only a file names."""
    script = f"f=/tmp/{name}; echo $f > list; {prepare}; perl -e {shlex.quote(CHOMP + code)} < list"
    return testbed.run("bpspool", "run", "--slots=2", "sh", "-c", f"{script}; true", user="alice")


USES = {
    "looked-at": ("echo text > $f", "-e"),
    "removed": ("echo text > $f", "unlink"),
    "renamed-over": ("echo text > $f; touch new", 'rename "new", $_'),
    "relative": ("echo text > $f", "/(.*)\\W(.*)/; chdir $1; open F, $2"),
    "dotted": ("echo text > $f", "s,(\\w+)$,./$1,; open F, $_"),
    "linked": ("echo text > $f; ln -sf $f link", 'open F, "li" . "nk"'),
    "directory": ("mkdir $f; touch $f/a", "-d"),
    "listed": ("mkdir $f; touch $f/a", "mkdir; opendir D, $_"),
    "same-size": ("echo text > $f", "open F, $_"),
}


@pytest.mark.parametrize("name", USES)
def test_without_fuse_any_use_of_a_path_where_the_script_has_another_fails_the_job(testbed, name):
    testbed.run("sh", "-c", "echo TEXT > /tmp/same-size", user="alice", node="node1", check=True)
    done = unforeseen(testbed, name, *USES[name])
    assert done.returncode and f"node1 cannot see the script's /tmp/{name}," in done.stderr


def test_without_fuse_an_equal_copy_will_do(testbed):
    testbed.run("sh", "-c", "echo text > /tmp/equal", user="alice", node="node1", check=True)
    done = unforeseen(testbed, "equal", "echo text > $f", 'open F, $_; print <F>; exec "hostname"')
    assert (done.returncode, done.stdout, done.stderr) == (0, "text\nnode1\n", "")


def test_without_fuse_a_file_that_stays_on_the_node_is_named(testbed):
    done = unforeseen(testbed, "left", "true", 'mkdir; open F, ">$_/result"')
    assert "it has left /tmp/left on node1, which has no view" in done.stderr


def test_without_fuse_a_program_has_its_own_temporary_files(testbed):
    program = """perl -e 'chomp($_ = <STDIN>); open F, "<", $_ and die; open F, ">", $_ or die;
        open F, "<", $_ or die; unlink; exec "hostname"' < list"""
    script = f"echo /tmp/scratch > list; {program}"
    assert run(testbed, "bpspool", "run", "--slots=2", "sh", "-c", script) == ["node1"]


def test_a_program_stays_if_its_only_node_is_foreign(testbed):
    (testbed.folder / "where.sh").write_text(f"#!/bin/sh\ncd /tmp; {WHERE}\n")
    run(testbed, "qsub", "-sync", "y", "-l", "hostname=node2", "-o", "out", "/home/where.sh")
    assert (testbed.folder / "alice/out").read_text() == "master\n"
    assert f", not {os.uname().machine}" in reasons(testbed)


def test_doctor_says_why(testbed):
    checks = [each for each in testbed.ask("doctor")["checks"] if each["check"] == "view"]
    findings = {node: check["finding"] for check in checks for node in check["nodes"]}
    assert "cannot open /dev/fuse" in findings["node1"]
    assert "no program moves" in findings["node2"]
