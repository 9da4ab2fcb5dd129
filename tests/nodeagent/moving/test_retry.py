"""A lost or failed program runs again, and its script sees one run."""

import os
import signal
import subprocess

import pytest

from tests.cluster import Cluster, eventually, outer_pid
from tests.nodeagent.moving.jobs import prepare
from tests.testbed import Testbed, obstacle

# It copies its input. In its first run it notes its keeper after the first half, and hangs.
COPY = r"""$| = 1; $first = mkdir "ran"; print STDERR "begun\n", $first ? "first\n" : "second\n";
while (<STDIN>) {
    print $ARGV[0] && !$first ? "other $_" : $_;
    next unless $first && $. == 20000;
    open F, ">new"; print F getppid; close F; rename "new", "keeper"; sleep 1000;
}"""
NUMBERS = "".join(f"{number}\n" for number in range(1, 40001))


@pytest.fixture(scope="module")
def remote(heavy_programs, tmp_path_factory):
    """The master has no slots, so every heavy program has a keeper."""
    folder = tmp_path_factory.mktemp("retry").resolve()
    (folder / "programs").symlink_to(heavy_programs)
    with Cluster(folder, nodes=2, master_slots=0, settings="view = false\n") as cluster:
        yield cluster


class Run:
    def __init__(self, cluster, script, *options, **files):
        self.cluster = cluster
        self.directory, _ = prepare(cluster, script)
        for name, text in {"copy": COPY, "numbers": NUMBERS, **files}.items():
            (self.directory / name).write_text(text)
        with open(self.directory / "errors", "w") as errors:
            self._process = cluster.start(
                *("bpspool", "run", *options, "./case.sh"),
                cwd=self.directory,
                env={"BPSPOOL_RULES": str(self.directory / "rules")} if "rules" in files else None,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )

    def read(self, name):
        path = self.directory / name
        return path.read_text() if path.exists() else ""

    def lose_program(self):
        keeper = eventually(lambda: self.read("keeper"))
        os.kill(outer_pid(keeper, self.directory), signal.SIGKILL)

    def await_pause(self, times=1):
        """Gives the job's id."""
        eventually(lambda: self.read("errors").count("the script waits") >= times)
        return self.read("errors").partition("`bpspool retry ")[2].partition("`")[0]

    def finish(self):
        return self._process.wait(timeout=60)


STREAMS = {
    "files": "perl copy < numbers > out",
    "pipes": "cat numbers | perl copy | cat > out",
    "moved neighbours": "./heavy cat < numbers | perl copy | ./heavy cat > out",
    "appended": "perl copy < numbers >> out",
    "shared offsets": "{ perl copy; :; } < numbers > out",
}


@pytest.mark.parametrize("script", STREAMS.values(), ids=STREAMS)
def test_lost_program_gets_its_input_again_and_its_output_shows_once(remote, script):
    run = Run(remote, f"set -eo pipefail; {script}", "--retry", "1")
    run.lose_program()
    assert run.finish() == 0, run.read("errors")
    assert run.read("out") == NUMBERS
    said = run.read("errors").splitlines()
    assert "running it again (retry 1 of 1)" in "".join(said)
    assert [line for line in said if not line.startswith("bpspool")] == ["begun", "first", "second"]


def test_new_output_that_differs_fails_the_job(remote):
    script = (
        "perl copy differently < numbers | cat > out & until [ -s out ]; do :; done; touch seen"
    )
    run = Run(remote, f"{script}; wait", rules="retry copy")
    eventually((run.directory / "seen").exists)
    run.lose_program()
    assert run.finish() != 0
    assert "differs from what had been passed on" in run.read("errors")
    assert "other" not in run.read("out")


REFUSALS = {
    "no rule": ("perl copy < numbers > out", "retry other", "together with its keeper"),
    "switched off": ("perl copy < numbers", "retry *\nretry copy times=0", "with its keeper"),
    "changed in place": ("perl copy <> numbers", "retry copy", "may have changed in place"),
    "too much input": (
        "yes $(printf %04000d 0) | perl copy > /dev/null",
        "retry copy",
        "descriptor 0 is a pipe, of which no more than 64 MB is kept",
    ),
}


@pytest.mark.parametrize(("script", "rules", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_program_that_may_not_or_cannot_run_again_fails_its_job(remote, script, rules, cause):
    run = Run(remote, f"{script}; true", rules=rules)
    run.lose_program()
    assert run.finish() != 0
    assert cause in run.read("errors")
    assert "second" not in run.read("errors")


def test_ordinary_failure_is_not_retried(remote):
    run = Run(remote, "perl -e 'print STDERR qq(ran\\n); kill KILL => $$'; exit 0", "--retry", "2")
    assert run.finish() == 0
    assert run.read("errors").count("ran\n") == 1


STEPS = "set -e; echo first >> notes; perl step > out; perl step >> log; echo last >> notes"
BROKEN = 'print "half\\n"; die "no setting"'


def test_script_waits_at_a_failed_program_until_it_is_mended(remote):
    run = Run(remote, STEPS, "--pause-on-failure", step=BROKEN)
    job = run.await_pause()
    why = remote.bpspool("why", job).stdout
    assert "perl: it ended with status 255 on node" in why
    assert f"bpspool retry {job}" in why
    (run.directory / "step").write_text('-s "out" and die print "half\\n"; print "ok\\n"')
    remote.bpspool("retry", job, check=True)
    run.await_pause(2)
    (run.directory / "step").write_text('print "mended\\n"')
    remote.kill("agent")
    remote.up()
    eventually(lambda: remote.bpspool("retry", job).returncode == 0)
    assert run.finish() == 0, run.read("errors")
    assert [run.read(name) for name in ("out", "log", "notes")] == [
        "ok\n",
        "mended\n",
        "first\nlast\n",
    ]
    assert "no failed program" in remote.bpspool("retry", job).stderr


def test_skip_lets_the_failure_through(remote):
    run = Run(remote, "perl step > out; echo $? > status", "--pause-on-failure", step=BROKEN)
    remote.bpspool("retry", "--skip", run.await_pause(), check=True)
    assert run.finish() == 0
    assert (run.read("out"), run.read("status")) == ("half\n", "255\n")


def test_program_that_its_script_ends_is_no_failure(remote):
    script = """perl -e '$SIG{TERM} = sub { exit 3 }; mkdir "up"; sleep 100' &
    until [ -e up ]; do sleep 0.01; done; kill $!; wait $!; echo $? > status
    perl -e 'print "y\\n" while 1' | head -1
    perl -e 'exit 4' & until grep -q waits errors; do sleep 0.01; done
    kill $!; wait $!; echo $? >> status"""
    run = Run(remote, script, "--pause-on-failure")
    assert run.finish() == 0
    assert run.read("status").split() == ["3", "143"]
    assert run.read("errors").count("the script waits") == 1


@pytest.fixture(scope="module")
def hosts():
    if why := obstacle():
        pytest.skip(why)
    with Testbed(nodes=2, slots=1, settings="lease = 4") as testbed:
        yield testbed


def test_program_that_a_full_node_has_killed_runs_again(hosts):
    """Each node has a make-believe counter of such kills, which the program raises itself."""
    hosts.shell("alice", "echo oom_kill 0 > vmstat")
    for node in hosts.nodes:
        hosts.shell("root", "mount --bind /home/alice/vmstat /proc/vmstat", node)
    program = """if (mkdir "killed") { open F, ">vmstat"; syswrite F, "oom_kill 1\\n";
        kill KILL => $$ }
    print "fits\\n";"""
    said = hosts.shell("alice", f"bpspool run --retry 1 perl -e '{program}'").splitlines()
    assert "ran out of memory" in said[0]
    assert said[1:] == ["fits"]


def test_program_whose_node_loses_power_runs_on_another(hosts):
    program = """$| = 1; print "half\\n"; use Sys::Hostname;
    if (mkdir "ran") { symlink hostname, "host"; sleep 1000 } print hostname"""
    (hosts.folder / "alice/job").write_text(f"echo begun; perl -e '{program}' | cat")
    with hosts.start_shell("alice", "bpspool run --retry 1 job", stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() + run.stdout.readline() == "begun\nhalf\n"
        eventually((host := hosts.folder / "alice/host").is_symlink)
        hosts.switch("power-off", os.readlink(host))
        assert {run.stdout.read(), os.readlink(host)} == set(hosts.nodes)
    assert run.returncode == 0
