"""Work is not lost, doubled or done on the wrong file while its job succeeds."""

import re

from spooler.api import JobState
from tests.cluster import eventually
from tests.testbed import Testbed
from tests.trust.work import cause, host_of, last_job, let_go, work, write

SHORT_LEASE = "lease = 4\n"


def test_run_returns_with_its_script_and_background_programs_finish(testbed):
    write(testbed, "bg.sh", f"for i in 1 2 3; do nohup {work('bg$i')} > out$i 2>&1 & done")
    said = testbed.shell("alice", "bpspool run --slots 3 bg.sh")
    job = last_job(testbed)
    assert f"job {job}" in said
    for number in (1, 2, 3):
        host_of(testbed, f"bg{number}")
    assert testbed.client.job(job).state is JobState.RUNNING
    let_go(testbed, "bg1", "bg2", "bg3")
    testbed.shell("alice", f"bpspool wait {job}")
    programs = testbed.ask("trace", job)["programs"]
    assert [each["status"] for each in programs if each["argv"][0] == "perl"] == [0] * 3


def test_results_under_mktemp_outlive_their_job(testbed):
    write(testbed, "temp.sh", 'd=$(mktemp -d); perl -le "print 42" > $d/step1; echo $d; exit 1')
    folder = testbed.bpspool("run", "temp.sh", user="alice").stdout.strip()
    testbed.shell("alice", "qsub -sync y -b y true")  # The agent has tidied up by its end.
    eventually(lambda: not testbed.job_processes())
    assert testbed.shell("alice", f"cat {folder}/step1") == "42"


def test_job_that_finds_the_master_full_still_leaves_its_result_there(testbed):
    testbed.reconfigure("[master]\nscripts = 1\n")
    testbed.run("qsub", "-cwd", user="alice", input=work("first"), check=True)
    host_of(testbed, "first")
    script = 'perl -le "print 42" > /tmp/result'
    second = int(testbed.run("qsub", "-terse", user="alice", input=script, check=True).stdout)
    testbed.shell("alice", f"bpspool why {second}")  # The scheduler has looked at it by now.
    let_go(testbed, "first")
    testbed.shell("alice", f"bpspool wait {second}")
    assert testbed.shell("alice", "cat /tmp/result") == "42"


def test_nodes_other_file_of_equal_size_is_not_read(testbed):
    testbed.reconfigure("view = false\n")
    lay = "mount -t tmpfs -o mode=755 tmpfs /usr/src; echo threshold={} > /usr/src/params"
    testbed.shell("root", lay.format("0.01") + "; touch -d 2020-01-01 /usr/src/params", "node1")
    testbed.shell("root", lay.format("0.05"))
    assert testbed.shell("alice", "bpspool run perl -pe '' /usr/src/params") == "threshold=0.05"


def test_lost_program_fails_a_job_whose_script_drops_its_status():
    with Testbed(nodes=2, slots=1, settings=SHORT_LEASE) as testbed:
        write(testbed, "s.sh", f"for name in a b; do {work('$name')} & done; wait")
        run = testbed.start_shell("alice", "bpspool run --slots 2 s.sh")
        node, _ = host_of(testbed, "a"), host_of(testbed, "b")
        testbed.switch("power-off", node)
        let_go(testbed, "a", "b")
        assert run.wait(60) != 0
        assert node in cause(testbed, 1)


def test_make_deletes_the_half_written_target_of_a_lost_program():
    with Testbed(nodes=2, settings=SHORT_LEASE, private_home=True) as testbed:
        write(testbed, "wait.sh", work("gen"))
        steps = 'syswrite F, "half\\n"; system "sh", "wait.sh"; syswrite F, "whole\\n"'
        write(testbed, "gen.pl", f'open F, ">out" or die; {steps}')
        write(testbed, "Makefile", "out:\n\tperl gen.pl\n")
        run = testbed.start_shell("alice", "bpspool run make -s")
        node = host_of(testbed, "gen")
        assert node in testbed.nodes, testbed.bpspool("trace", 1).stdout
        testbed.switch("power-off", node)
        assert run.wait(60) != 0
        let_go(testbed, "gen")
        assert testbed.shell("alice", "bpspool run make -s; cat out") == "half\nwhole"


def test_parent_that_runs_again_gets_each_different_child():
    driver = f"""for s in a b c; do
        [ -e $s.done ] || qsub -sync y -cwd -v S=$s job.sh || exit
        [ $s != b ] || [ -e cut ] || {work("driver")}
    done"""
    with Testbed(nodes=2, settings=SHORT_LEASE) as testbed:
        write(testbed, "job.sh", "touch $S.done")
        write(testbed, "driver.sh", driver)
        testbed.shell("alice", "qsub -r y -cwd -j y -o said driver.sh")
        node = host_of(testbed, "driver")
        testbed.shell("alice", "touch cut")
        testbed.switch("power-off", node)
        testbed.shell("alice", "bpspool wait --tree 1")
        assert testbed.shell("alice", "echo *.done") == "a.done b.done c.done"


def test_task_on_a_cut_off_node_is_dead_when_it_is_reported_failed():
    with Testbed(nodes=1, settings=SHORT_LEASE) as testbed:
        testbed.run("qsub", "-cwd", user="alice", input=work("cut"), check=True)
        host_of(testbed, "cut")
        assert testbed.shell("root", "pgrep -x perl", "node1")
        testbed.switch("unplug", "node1")
        assert testbed.client.wait(1, timeout=60)[0].state is JobState.FAILED
        assert not re.search(r"^[^Z] perl", testbed.shell("root", "ps -eo s,comm", "node1"), re.M)
