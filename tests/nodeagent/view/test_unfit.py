"""A cluster in which node1 has no FUSE, node2 has another architecture, and node3 is fit."""

import json
import os

import pytest

from tests.nodeagent.view import mounted
from tests.testbed import Testbed, obstacle

WHERE = "perl -e 'exec q(hostname)'"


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
