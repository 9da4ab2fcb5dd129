"""A parallel environment's start and stop scripts, and `bpspool pe test`."""

import itertools
import os
import re

import pytest

from spooler.api import Client
from tests.cluster import Cluster, eventually

_NAMES = (f"pe{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("scripts"), settings="lease = 3\n") as cluster:
        yield cluster


class Environment:
    """Each of its scripts logs its name, and then runs the given shell code."""

    def __init__(self, cluster, folder, start="", stop=""):
        self.cluster, self.folder, self.name = cluster, folder, next(_NAMES)
        for step, code in {"start": start, "stop": stop}.items():
            (folder / step).write_text(f"#!/bin/sh\necho {step} >>{folder}/log\n{code}\n")
            (folder / step).chmod(0o755)
        (folder / "log").touch()
        (folder / "definition").write_text(
            f"pe_name {self.name}\nslots 99\nallocation_rule $round_robin\n"
            f"start_proc_args {folder}/start\nstop_proc_args {folder}/stop\n"
        )
        cluster.run("qconf", "-Ap", folder / "definition", check=True)
        cluster.run("qconf", "-aattr", "queue", "pe_list", self.name, "all.q", check=True)

    @property
    def log(self):
        return (self.folder / "log").read_text().split()

    def submit(self, code, *options, slots=3):
        argv = ("qsub", "-terse", "-cwd", "-N", "job", "-pe", self.name, slots, *options)
        done = self.cluster.run(*argv, input=code, cwd=self.folder, check=True)
        return done.stdout.strip().partition(".")[0]

    def await_log(self, word):
        eventually(lambda: word in self.log)

    def finish(self, job):
        return self.cluster.bpspool("wait", job).returncode


def test_start_script_hands_variables_to_the_job_and_the_stop_script(own, tmp_path):
    start = 'echo "READY=$(bpsh -a echo n | wc -l) of $NHOSTS" >>$BPSPOOL_EXPORTS'
    environment = Environment(own, tmp_path, start, stop='echo "$READY"')
    job = environment.submit('echo "$READY"')
    assert environment.finish(job) == 0
    assert (tmp_path / f"job.o{job}").read_text() == "3 of 3\n"
    assert (tmp_path / f"job.po{job}").read_text() == "3 of 3\n"


@pytest.mark.parametrize("during", ["start", "job"])
def test_stop_script_runs_once_after_qdel(own, tmp_path, during):
    start = "exec sleep 600" if during == "start" else ""
    environment = Environment(own, tmp_path, start, stop="bpsh -a echo swept >>log")
    job = environment.submit("echo job >>log; bpsh -a sleep 600")
    environment.await_log(during)
    own.run("qdel", job, check=True)
    environment.finish(job)
    assert environment.log[environment.log.index(during) + 1 :] == ["stop", *["swept"] * 3]


def test_second_qdel_does_not_cut_the_stop_script_short(own, tmp_path):
    os.mkfifo(tmp_path / "gate")
    environment = Environment(own, tmp_path, stop="read _ <gate; echo done >>log")
    job = environment.submit("true")
    environment.await_log("stop")
    own.run("qdel", job)
    (tmp_path / "gate").write_text("\n")
    environment.finish(job)
    assert environment.log == ["start", "stop", "done"]


@pytest.mark.parametrize("during", ["start", "job", "stop"])
def test_stop_script_runs_once_though_the_spooler_is_killed(own, tmp_path, during):
    os.mkfifo(tmp_path / "gate")
    pause = {during: "read _ <gate; echo passed >>log"}
    environment = Environment(own, tmp_path, pause.get("start", ""), pause.get("stop", ""))
    job = environment.submit(f"echo job >>log; {pause.get('job', '')}")
    environment.await_log(during)
    own.kill()
    (tmp_path / "gate").write_text("\n")
    environment.await_log("passed")
    own.up()
    assert environment.finish(job) == 0
    assert [word for word in environment.log if word != "passed"] == ["start", "job", "stop"]
    own.await_nodes()


def test_stop_script_runs_once_after_a_node_is_lost(own, tmp_path):
    stop = "bpsh -a echo a >>log; bpsh $(getnodes) echo listed >>log; echo $? >>log"
    environment = Environment(own, tmp_path, stop=stop)
    job = environment.submit("bpsh node3 sh -c 'echo job >>log; exec sleep 600'", "-r", "n")
    environment.await_log("job")
    own.agents["node3"].kill()
    own.agents["node3"].wait()
    try:
        assert environment.finish(job) != 0
    finally:
        own.start_agent("node3")
        own.await_nodes()
    assert environment.log == ["start", "job", "stop", "a", "a", "listed", "listed", "255"]


def test_one_bad_job_cannot_close_every_node(own, tmp_path):
    environment = Environment(own, tmp_path, start='[ -z "$BAD" ]')
    bad = environment.submit("true", "-v", "BAD=1", "-t", "1-6", slots=1)
    eventually(lambda: environment.log.count("stop") == 7)
    eventually(lambda: "exit_status of pe_start = 1" in own.run("qstat", "-j", bad).stdout)
    eventually(lambda: not Client(own.home).job(int(bad)).running)
    assert own.run("bpstat", "-s").stdout.split().count("error") == 1
    assert environment.finish(environment.submit("true")) == 0
    own.run("qdel", bad, check=True)
    own.run("qmod", "-cq", "all.q", check=True)
    assert own.run("bpstat", "-s").stdout.split() == ["up"] * 3


def trial(environment, *arguments):
    done = environment.cluster.bpspool("pe", "test", environment.name, *arguments)
    return done, re.sub(r" after \d+\.\d\d s.*", "", done.stdout).splitlines()[1:]


def test_trial_shows_each_step(own, tmp_path):
    environment = Environment(own, tmp_path, "echo $NSLOTS; echo warned >&2", "echo ${JOB_ID:+id}")
    done, lines = trial(environment, "--slots", 3, "--", "sh", "-c", "echo in $PE")
    assert done.returncode == 0
    assert lines == [
        *("pe_start: status 0", "  | 3", "  | warned"),
        *("job: status 0", f"  | in {environment.name}"),
        *("pe_stop: status 0", "  | id"),
        f"{environment.name} works",
    ]


def test_failed_trial_shows_the_step_and_closes_no_queue(own, tmp_path):
    done, lines = trial(Environment(own, tmp_path, "echo no disk; exit 3", "exit 4"))
    assert done.returncode == 1
    assert lines == ["pe_start: status 3", "  | no disk", "pe_stop: status 4"]
    assert own.run("bpstat", "-s").stdout.split() == ["up"] * 3


def test_trial_of_an_environment_without_scripts_reaches_its_nodes(own):
    done = own.bpspool("pe", "test", "spread", check=True)
    assert len(re.findall(r"^  \| \d: ", done.stdout, re.MULTILINE)) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"), [("nope", "qconf -spl"), ("smp --slots 5", "no job in smp can start")]
)
def test_trial_that_cannot_start_is_refused(own, arguments, cause):
    done = own.bpspool("pe", "test", *arguments.split())
    assert (done.returncode, cause in done.stderr) == (1, True)
