"""Elastic jobs on two nodes of two slots. A program runs until the test, or another, lets it go."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from spooler.api import Client, Submission
from tests.cluster import Cluster, eventually

# ./work NAME [GATE [PAUSE]] notes its start, waits for the file GATE, and notes its end. With no
# PAUSE it spins, since a job whose programs are all idle is lent a CPU.
WORK = """#!/usr/bin/perl
sub note { open LOG, ">>", "log" or die; syswrite LOG, "$_[0] $ARGV[0] $ENV{BPSPOOL_AGENT}\\n" }
note "start";
setpriority 0, 0, 10;
select undef, undef, undef, $ARGV[2] // 0 while $ARGV[1] && !-e $ARGV[1];
note "end";
"""
SETTINGS = """
[queues."all.q"]
[queues.grow]
elastic = true
order = 1
[policy.nodes."*".attributes]
Memory = 1000
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("elastic"), nodes=2, slots=2, settings=SETTINGS) as made:
        yield made


class Folder:
    def __init__(self, cluster):
        self.cluster, self.path = cluster, Path(tempfile.mkdtemp(dir=cluster.folder))
        (self.path / "work").write_text(WORK)
        (self.path / "work").chmod(0o755)
        (self.path / "log").touch()

    def start(self, script, *options, **more):
        argv = ("bpspool", "run", *options, "bash", "-c", script)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self.cluster.start(*argv, cwd=self.path, **pipes, **more)

    def run(self, script, *options, **more):
        return self.finish(self.start(script, *options, **more))

    def finish(self, process):
        out, self.errors = process.communicate(timeout=100)
        self.status = process.returncode
        return out.split()

    def lines(self):
        return [line.split() for line in (self.path / "log").read_text().splitlines()]

    def started(self):
        return [name for what, name, _ in self.lines() if what == "start"]

    def nodes(self):
        return {Path(agent).name for _, _, agent in self.lines()}

    def most_at_once(self, node=""):
        running = most = 0
        for what, _, agent in self.lines():
            running += (1 if what == "start" else -1) * agent.endswith(node)
            most = max(most, running)
        return most

    def open(self, gate="go"):
        (self.path / gate).touch()

    def await_waiting(self, count):
        """Returns what `why` says, once so many programs of the newest job wait."""
        text = f"{count} program{' waits' if count == 1 else 's wait'}"

        def said():
            jobs = self.cluster.ask("jobs")
            why = self.cluster.bpspool("why", jobs[-1]["id"]).stdout if jobs else ""
            return why if text in why else ""

        return eventually(said)

    def slots_held(self):
        return sum(job.slots for job in Client(self.cluster.home).jobs())


@pytest.fixture
def folder(cluster):
    yield Folder(cluster)
    cluster.run("qdel", "-u", "*")
    eventually(lambda: not Client(cluster.home).jobs())


def test_programs_fill_the_cluster_and_the_rest_wait_and_no_slot_is_held_afterwards(folder):
    script = "nproc; for i in $(seq 9); do ./work $i go & done; wait; touch idle; read; ./work last"
    run = folder.start(script, stdin=subprocess.PIPE)
    eventually(lambda: len(folder.started()) == 4)
    assert "holds 4" in folder.await_waiting(5)
    folder.open()
    eventually(lambda: (folder.path / "idle").exists() and not folder.slots_held())
    assert folder.finish(run) == ["4"] and folder.status == 0
    assert len(folder.started()) == 10
    assert (folder.most_at_once(), folder.most_at_once("node1")) == (4, 2)


def test_waiting_program_can_be_killed_and_never_runs(folder):
    script = """./work first go & until [ -s log ]; do sleep 0.01; done
        ./work victim & read; kill $!; wait $!; echo $?; touch go; wait; ./work last"""
    run = folder.start(script, "--max-slots", 1, stdin=subprocess.PIPE)
    assert "--max-slots is 1" in folder.await_waiting(1)
    assert folder.finish(run) == ["143"]
    assert folder.started() == ["first", "last"]


def test_pipeline_runs_on_one_slot(folder):
    script = "perl -le 'print for 1 .. 200000' | gzip | gzip -d | perl -ne 'END { print $. }'"
    assert folder.run(script, "--max-slots", 1) == ["200000"]


def test_program_that_another_polls_for_borrows_a_cpu(folder):
    script = (
        "./work poller flag 0.1 & until [ -s log ]; do sleep 0.01; done; perl -e 'open F, q(>flag)'"
    )
    folder.run(script + "; wait", "--max-slots", 1)
    assert folder.status == 0


def test_second_job_gets_a_slot_while_the_first_has_programs_waiting(folder):
    first = folder.start("for i in $(seq 12); do ./work a$i go$i & done; wait")
    folder.await_waiting(8)
    second = folder.start("./work b")
    folder.await_waiting(1)
    folder.open("go" + folder.started()[0][1:])
    folder.finish(second)
    assert folder.started()[4] == "b"
    for number in range(1, 13):
        folder.open(f"go{number}")
    folder.finish(first)
    assert folder.most_at_once() == 4


def test_children_of_a_driver_wait_for_slots_too(folder):
    driver = """perl -e 'fork or exec "./work", $_, "go" for 1 .. 7; 1 while wait > 0'"""
    run = folder.start(driver)
    folder.await_waiting(3)
    eventually(lambda: len(folder.started()) == 4)
    folder.open()
    folder.finish(run)
    assert (len(folder.started()), folder.most_at_once(), len(folder.nodes())) == (7, 4, 2)


def test_driver_on_one_slot_lends_it_to_each_child(folder):
    driver = """perl -e 'fork or exec "./work", $_ for 1 .. 30; 1 while wait > 0'"""
    folder.run(driver, "--max-slots", 1)  # A loan after each idle spell would take 150 s.
    assert (len(folder.started()), folder.most_at_once()) == (30, 1)


def test_timeout_and_sleep_do_not_count_the_wait(folder):
    script = """./work first go & until [ -s log ]; do sleep 0.01; done
        { timeout 1.5 ./work limited; echo $?; } &
        ./work server & sleep 1.5; grep -c 'start server' log; wait"""
    run = folder.start(script, "--max-slots", 1)
    folder.await_waiting(2)
    time.sleep(2)  # Both would have been over by now.
    folder.open()
    assert sorted(folder.finish(run)) == ["0", "1"]


def test_timeout_still_ends_a_program_that_has_waited(folder):
    script = """./work first go & until [ -s log ]; do sleep 0.01; done
        timeout 0.3 ./work limited never; echo $?"""
    run = folder.start(script, "--max-slots", 1)
    folder.await_waiting(1)
    folder.open()
    assert folder.finish(run) == ["124"]


def test_lone_program_is_told_of_its_nodes_cores_and_one_of_a_crowd_of_its_own(folder):
    count = """python3 -c 'import os; print(len(os.sched_getaffinity(0)), os.cpu_count(),
        os.environ.get("OMP_NUM_THREADS"))'"""
    script = f"{count}; ./work other go & until [ -s log ]; do sleep 0.01; done; {count}; touch go"
    cores = str(min(2, len(os.sched_getaffinity(0))))
    said = folder.run("unset OMP_NUM_THREADS; " + script + "; wait")
    assert [said[0], *said[2:]] == [cores, "None", "1", "1", "None"]


def test_rule_keeps_large_scripts_apart_and_small_programs_pass_them(folder):
    script = "for i in 1 2 3; do perl work big$i go & done; read; perl -e 1; touch go; wait"
    run = folder.start(script, "--need", "./work mem=600M", stdin=subprocess.PIPE)
    eventually(lambda: len(folder.started()) == 2)
    assert "mem=600M" in folder.await_waiting(1)
    folder.finish(run)
    assert (folder.status, folder.most_at_once(), folder.most_at_once("node1")) == (0, 2, 1)


def test_need_that_no_node_can_meet_fails_at_once_with_its_place(folder):
    (folder.path / "rules").write_text("# Mine.\nneed work cpus=3\n")
    assert folder.run("./work 1; echo $?", env={"BPSPOOL_RULES": "rules"}) == ["255"]
    assert "rules:2: no node that the job may use has cpus=3" in folder.errors
    folder.run("./work 1", "--mem", "2G")
    assert folder.status and "--mem" in folder.errors and not folder.started()


@pytest.mark.parametrize("option", [("--max-slots", 2), ("--need", "a mem=1G")])
def test_options_of_an_elastic_job_are_refused_with_a_fixed_grant(folder, option):
    folder.run("true", "--slots", 2, *option)
    assert folder.status and f"{option[0]} is for an elastic job" in folder.errors


def test_peak_of_an_earlier_job_keeps_programs_apart(folder):
    (folder.path / "large").write_text(
        'vec($x, 530 << 20, 8) = 1 if $ARGV[0] eq "once"; do "./work"'
    )
    folder.run("perl large once")
    run = folder.start("for i in 1 2 3; do perl large $i go & done; wait")
    assert "as learned" in folder.await_waiting(1)
    folder.open()
    folder.finish(run)
    assert (len(folder.started()), folder.most_at_once("node1")) == (4, 1)


def test_elastic_queue_and_submission_spread_their_programs(folder, cluster):
    script = "for i in 1 2 3 4; do ./work $i go & done; wait"
    (folder.path / "s.sh").write_text(script)
    client = Client(cluster.home)
    cluster.run("qsub", "-cwd", "-q", "grow", "s.sh", cwd=folder.path, check=True)
    eventually(lambda: len(folder.started()) == 4)
    folder.open()
    given = Submission(["sh", "-c", script], directory=folder.path, elastic=True, max_slots=1)
    assert client.wait(job := client.submit(given))[0].status == 0
    assert len(folder.started()) == 8 and cluster.ask("usage", job)["slot_seconds"] > 0


def test_bpsh_qrsh_and_mpirun_get_their_slots(folder):
    script = """bpsh -a ./work bpsh; qrsh -inherit node2 ./work qrsh
        mpirun.openmpi --allow-run-as-root -np 3 ./work rank go &
        read; ./work beside; touch go; wait"""
    run = folder.start(script, stdin=subprocess.PIPE)
    eventually(lambda: folder.started().count("rank") == 3 and folder.slots_held() == 3)
    folder.finish(run)
    assert folder.started() == [*["bpsh"] * 2, "qrsh", *["rank"] * 3, "beside"], folder.errors


@pytest.mark.parametrize("daemon", ["spooler", "agent"])
def test_restart_loses_no_program_and_overfills_no_node(folder, cluster, daemon):
    run = folder.start("for i in $(seq 8); do ./work $i go & done; wait")
    eventually(lambda: len(folder.started()) == 4)
    folder.await_waiting(4)
    cluster.kill(daemon)
    cluster.up()
    folder.await_waiting(4)
    folder.open()
    folder.finish(run)
    assert (folder.status, sorted(folder.started())) == (0, list("12345678"))
    assert folder.most_at_once("node1") == folder.most_at_once("node2") == 2
