"""An ordinary user's pilots on real Slurm and Grid Engine, whose node is not the login node."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests import tutorial
from tests.cluster import eventually, is_running
from tests.testbed import Testbed, obstacle

PEERS = Path(__file__).parents[2] / "benchmarks/peers"
DAEMONS = {"slurm": "/usr/sbin/slurmctld", "gridengine": "/usr/lib/gridengine/sge_qmaster"}
SIZES = {
    "slurm": ("-c", 2, "-t", 10, "--mem", "2G"),
    "gridengine": ("-pe", "smp", 2, "-l", "h_rt=0:10:0,h_vmem=1G"),
}
# The first attempt stays until it is killed, and the next one ends at once.
TWICE = "if mkdir $1.began; then exec sleep 4321; fi 2>/dev/null; echo $1 again"


class Site(Testbed):
    """Commands are alice's, and our qsub comes before the site's on her PATH."""

    def __init__(self, scheduler):
        super().__init__(nodes=1, bare=True)
        self.scheduler, self.size = scheduler, SIZES[scheduler]

    def start(self, *argv, user="alice", **options):
        return super().start(*argv, user=user if hasattr(self, "alice") else None, **options)

    def open(self):
        peer = (PEERS / self.scheduler).read_text()
        self.run("bash", "-c", peer, "peer", 8, "true", env={"PEER_NODE": "node1"}, check=True)
        self.alice = self.folder / "alice"
        self.write("twice", TWICE)

    def write(self, name, text):
        (self.alice / name).write_text(text)

    def add(self, *options, limits=()):
        argv = ("pilot", "add", self.scheduler, *limits, "--", *(options or self.size))
        return self.bpspool(*argv, check=True)

    def qsub(self, *argv):
        return self.run("qsub", "-terse", "-cwd", "-j", "y", *argv, check=True).stdout.strip()

    def source(self):
        return self.ask("pilot", "list")[0]

    def jobs(self):
        """The ids that the site itself lists."""
        slurm = self.scheduler == "slurm"
        listing = self.run(*(("squeue", "-ho%i") if slurm else ("/usr/bin/qstat",)), check=True)
        return [line.split()[0] for line in listing.stdout.splitlines()[0 if slurm else 2 :]]

    def cancel(self, *jobs):
        self.run("scancel" if self.scheduler == "slurm" else "/usr/bin/qdel", *jobs, check=True)

    def running(self, word):
        found = []
        for process in self.job_processes():
            with suppress(psutil.Error):
                found += [process] * any(word in each for each in process.cmdline())
        return found

    def why(self, job):
        return self.bpspool("why", job, check=True).stdout


@pytest.fixture(scope="module")
def opened(request):
    if why := obstacle() or (not os.path.exists(DAEMONS[request.param]) and "it is not installed"):
        pytest.skip(why)
    with Site(request.param) as site:
        site.open()
        yield site


@pytest.fixture
def site(opened):
    """With no BPSPOOL_HOME, so her first command starts a private spooler."""
    opened.environment.pop("BPSPOOL_HOME", None)
    opened.home = opened.alice / ".local/state/bpspool/master"
    yield opened
    opened.bpspool("down", check=True)
    assert not opened.jobs()
    assert not opened.running("4321")
    for folder in (opened.home, *opened.alice.glob("*.began")):
        shutil.rmtree(folder)


def on(*schedulers):
    return pytest.mark.parametrize("opened", schedulers, indirect=True, scope="module")


on_both = on("slurm", "gridengine")


@on_both
def test_a_script_runs_on_a_pilot_that_offers_its_allocation_and_then_leaves(site):
    site.write("train.sh", "uname -n; echo ${SLURM_JOB_ID-}${JOB_ID-}$TMPDIR >&2; read go; exit 3")
    site.bpspool("status", check=True)  # The spooler is up already, on loopback.
    site.add(limits=("--idle", 1))
    assert not site.jobs()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with site.start("bpspool", "run", "--slots", 2, "train.sh", **pipes) as run:
        assert run.stdout.readline() == "node1\n"
        master, pilot = site.status()["nodes"]
        assert (master["slots"], pilot["slots"], pilot["memory"]) == (0, 2, 2 << 30)
        eventually(lambda: site.source()["pilots"][0]["time_left"])
        (listed,) = site.source()["pilots"]
        assert [listed["site_job"], listed["host"]] == [*site.jobs(), "node1"]
        assert 500 < listed["time_left"] <= 600
        _, err = run.communicate("\n")
    assert run.returncode == 3
    assert err.splitlines()[-1].startswith("/home/alice/.cache/bpspool/")
    eventually(lambda: not site.jobs())
    eventually(lambda: len(site.status()["nodes"]) == 1)

    site.bpspool("pilot", "remove", site.scheduler, check=True)
    assert "no node has any slots" in site.why(site.qsub("twice", "never"))


@on("slurm")
def test_the_tutorial_runs_its_script_on_a_pilot(site):
    site.write("compress.sh", tutorial.SCRIPT)
    said = site.shell("alice", tutorial.commands("On your site's Slurm"))
    assert re.search(r"slurm-\d+ +up", said)
    assert site.shell("alice", "bash compress.sh") in said


@on("slurm")
def test_our_sbatch_runs_its_job_on_a_pilot_of_the_sites_own(site):
    ours = ("shell", "--dialect", "slurm")
    site.bpspool(*ours, "bpspool", "pilot", "add", "slurm", "--", *site.size, check=True)
    line = "srun sh -c 'echo $SLURM_JOB_NAME $SLURM_CPUS_ON_NODE ${SLURM_MEM_PER_NODE-}$(uname -n)'"
    site.bpspool(*ours, "sbatch", "-W", "-J", "mine", "-o", "out", "--wrap", line, check=True)
    assert (site.alice / "out").read_text() == "mine 1 node1\n"
    assert len(site.jobs()) == 1
    found = site.bpspool("run", "bpsh", "0", "sh", "-c", "command -v sbatch", check=True)
    assert found.stdout == "/usr/bin/sbatch\n"


@on_both
def test_only_rerunnable_jobs_of_a_cancelled_pilot_run_again_even_if_they_are_hit_first(site):
    site.add(limits=("--max-pilots", 1))
    site.write("auto.sh", "uname -n; python3 -c 'import os; print(os.uname()[1])'")
    assert site.bpspool("run", "--placement", "auto", "auto.sh").stdout == "master\nnode1\n"
    assert site.bpspool("run", "auto.sh").stdout == "node1\nnode1\n"
    batch = site.qsub("-r", "y", "-o", "batch.out", "twice", "batch")
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with site.start("bpspool", "run", "twice", "run", **pipes) as run:
        sleepers = eventually(lambda: len(found := site.running("4321")) == 2 and found)
        (pilot,) = site.running("pilot_job")
        for process in (*sleepers, pilot) if site.scheduler == "slurm" else ():
            process.terminate()  # As a site with cgroups does.
        if site.scheduler == "gridengine":
            site.cancel(*site.jobs())
        out, err = run.communicate()
    assert run.returncode != 0 and out == ""
    assert re.search(r"its pilot, \S+, was ended; run it again", err)
    site.bpspool("wait", batch, check=True)
    assert (site.alice / "batch.out").read_text() == "batch again\n"
    assert not any(is_running(process.pid) for process in sleepers)


@on("slurm")
def test_jobs_die_with_a_pilot_that_is_killed_outright(site):
    site.add(limits=("--max-pilots", 1))
    job = site.qsub("twice", "once")
    (sleeper,) = eventually(lambda: site.running("4321"))
    cures = [check["cure"] for check in site.ask("doctor")["checks"]]
    assert not [cure for cure in cures if "root" in cure or "systemd" in cure]
    (parent,), (agent,) = site.running("pilot_job"), site.running("--allocation")
    parent.suspend()  # It would kill what the agent leaves behind.
    agent.kill()
    eventually(lambda: not is_running(sleeper.pid))
    parent.kill()
    assert site.bpspool("wait", job).returncode != 0
    assert "was ended" in site.why(job)


@on("gridengine")
def test_a_job_with_no_run_time_is_taken_and_runs_again_when_its_pilot_expires(site):
    site.add("-l", "h_rt=5")
    stated, unstated = (
        site.qsub("-l", "h_rt=30", "twice", "long"),
        site.qsub("-r", "y", "twice", "short"),
    )
    site.bpspool("wait", unstated, check=True)
    assert "went back to the queue" in site.why(unstated)
    assert "no pilot of gridengine offers a run time of 30 s" in site.why(stated)
    assert not (site.alice / "long.began").exists()


@on("slurm")
def test_pilots_outlive_a_killed_spooler_but_neither_its_absence_nor_down(site):
    site.environment["BPSPOOL_HOME"] = "/home/alice/spool"
    site.home = site.alice / "spool"
    site.run("sh", "-c", "mkdir spool; echo lease = 4 > spool/bpspool.toml", check=True)
    site.bpspool("up", "--slots", 0, check=True)
    site.add(limits=("--idle", 2, "--max-pilots", 1))
    job = site.qsub("-r", "y", "twice", "a")
    (sleeper,) = eventually(lambda: site.running("4321"))
    before = site.jobs()
    site.kill()
    site.bpspool("up", check=True)
    assert [pilot["site_job"] for pilot in site.source()["pilots"]] == before
    site.bpspool("wait", site.qsub("-l", "h_rt=60", "-b", "y", "true"), check=True)
    assert site.jobs() == before

    for process in (*site.running("--allocation"), *site.running("pilot_job"), sleeper):
        with suppress(psutil.NoSuchProcess):  # The site may be quicker.
            process.kill()  # No word comes from it, so only the site can tell.
    site.bpspool("wait", job, check=True)
    site.kill()
    eventually(lambda: not site.jobs())

    site.bpspool("up", check=True)
    site.qsub("twice", "b")
    eventually(lambda: site.running("4321"))
    site.kill()  # The fixture's `down` must end that pilot all the same.


@on_both
def test_a_rejected_pilot_backs_off_and_why_has_the_sites_words(site):
    slurm = site.scheduler == "slurm"
    words = "invalid partition specified: $(nope)" if slurm else 'unknown queue "nope"'
    assert words in site.add(*(("-p", "$(nope)") if slurm else ("-q", "nope"))).stderr
    job = site.qsub("twice", "never")
    eventually(lambda: words in site.why(job))
    source = site.source()
    assert words in source["message"]
    assert source["failures"] > 1 or source["retry_in"] > 0


@on("slurm")
def test_a_pilot_that_is_queued_but_can_never_start_keeps_no_work_from_the_next_source(site):
    site.add("-c", 100)
    job = site.qsub("-b", "y", "true")
    eventually(lambda: "Requested node configuration is not available" in site.why(job))
    site.add()
    site.bpspool("wait", job, check=True)


@on("gridengine")
def test_a_pilot_in_the_sites_error_state_is_deleted_and_explained(site):
    site.add("-wd", "/nowhere")
    job = site.qsub("twice", "never")
    eventually(lambda: "can't chdir to /nowhere" in site.why(job))
    eventually(lambda: not site.jobs())


@on("gridengine")
def test_queued_pilots_keep_to_the_limit_and_their_keys_are_private(site):
    site.add(*site.size, "-h", limits=("--max-pilots", 2))
    wide = site.qsub("-pe", "smp", 3, "twice", "never")
    assert "it could run with 2 slots" in site.why(wide)
    assert not site.jobs()
    job = site.qsub("-t", "1-100", "twice", "never")
    waiting = site.start("qsub", "-sync", "y", "twice", "never", env={"BPSPOOL_TIMEOUT": "1"})
    eventually(lambda: "hqw" in site.why(job))
    eventually(lambda: len(site.jobs()) == 2)
    eventually(lambda: len(site.source()["pilots"]) >= 2)
    assert len(site.source()["pilots"]) == len(site.jobs()) == 2
    keys = list(site.alice.glob(".cache/bpspool/*-pilots/*.join"))
    assert [key.stat().st_mode & 0o77 for key in (*keys, keys[0].parent)] == [0, 0, 0]
    secret = json.loads(keys[0].read_text())["invitation"]["secret_key"]
    found = site.run("grep", "-rlF", "--", secret, "/var/lib/cluster", user=None)
    assert not found.stdout

    site.bpspool("down", check=True)
    assert waiting.wait(60) == 2  # It has not started the spooler, and its pilots, again.
