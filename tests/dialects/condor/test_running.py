"""What becomes of HTCondor jobs on a cluster."""

import errno
import re
import subprocess

import pytest

from tests.cluster import Cluster, eventually

COUNT = "echo x >> count; exit $(wc -l < count)"


class Bench:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder

    def run(self, *argv, **options):
        return self.cluster.run(*argv, cwd=self.folder, **options)

    def submit(self, script, *lines, queue="queue"):
        (self.folder / "job").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "job").chmod(0o755)
        text = "\n".join(("executable = job", "log = log", *lines, queue))
        self.id = self.run("condor_submit", "-terse", input=text, check=True).stdout.split(".")[0]

    def ask(self, command, *names):
        return self.run(command, self.id, "-af", *names, check=True).stdout.split()

    def finish(self):
        self.run("condor_wait", "log", check=True)

    def await_hold(self):
        eventually(lambda: self.ask("condor_q", "JobStatus") == ["5"])

    def read(self, name):
        return (self.folder / name).read_text()

    def events(self):
        return re.findall(r"^(\d{3}) \(\d+\.(\d+)", self.read("log"), re.MULTILINE)


@pytest.fixture
def bench(cluster, tmp_path):
    bench = Bench(cluster, tmp_path)
    yield bench
    bench.run("condor_rm", bench.id)


@pytest.mark.parametrize(
    ("lines", "runs"),
    [
        (["max_retries = 1"], "2"),
        (["max_retries = 9", "success_exit_code = 2"], "2"),
        (["max_retries = 9", "retry_until = ExitCode > 3"], "4"),
        (["retry_until = 9"], "3"),
        (["on_exit_remove = ExitCode == 2"], "2"),
        (["on_exit_hold = ExitCode < 2", "periodic_release = HoldReasonCode == 3"], "2"),
    ],
)
def test_a_job_runs_as_often_as_its_rules_say(bench, lines, runs):
    bench.submit(COUNT, *lines)
    bench.finish()
    assert bench.ask("condor_history", "ExitCode", "NumJobCompletions") == [runs, runs]


def test_a_periodic_rule_removes_a_running_job(bench):
    bench.submit("sleep 100", "periodic_remove = JobStatus == 2")
    bench.finish()
    assert "PeriodicRemove expression 'JobStatus == 2' evaluated to TRUE" in bench.read("log")


def test_the_subcode_of_a_hold_is_the_errno(bench):
    bench.submit("true", "output = /dev/null/out")
    bench.await_hold()
    assert bench.ask("condor_q", "HoldReasonCode", "HoldReasonSubCode") == ["7", str(errno.ENOTDIR)]


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (["output = absent/out"], "7"),
        (["input = absent"], "8"),
        (["should_transfer_files = yes", "transfer_output_files = absent"], "12"),
        (["should_transfer_files = yes", "transfer_input_files = absent"], "13"),
    ],
)
def test_a_missing_file_holds_the_job_until_it_is_released(bench, lines, code):
    bench.submit("true", *lines)
    bench.await_hold()
    assert bench.ask("condor_q", "HoldReasonCode", "HoldReasonSubCode") == [code, "2"]
    assert "absent" in " ".join(bench.ask("condor_q", "HoldReason"))
    assert bench.run("condor_release", bench.id).returncode == 0
    eventually(lambda: bench.events().count(("012", "000")) == 2)


def test_a_sandbox_has_the_inputs_and_gives_back_what_is_new(bench):
    (bench.folder / "data").mkdir()
    (bench.folder / "data/it's $x").write_text("in\n")
    (bench.folder / "unlisted").touch()
    bench.submit(
        "ls; cp it* new; echo 2 > moved; mkdir folder",
        *("should_transfer_files = yes", "transfer_input_files = data/it's $x", "output = out"),
        'transfer_output_remaps = "moved = results/$(Process)"',
    )
    bench.finish()
    assert bench.read("out") == "it's $x\njob\n"
    assert (bench.read("new"), bench.read("results/0")) == ("in\n", "2\n")
    assert not any((bench.folder / name).exists() for name in ("it's $x", "folder", "moved"))


def test_a_removed_job_gets_its_signal_first(bench):
    bench.submit("trap 'touch told' USR1; touch up; sleep 100 & wait", "remove_kill_sig = SIGUSR1")
    eventually((bench.folder / "up").exists)
    bench.run("condor_rm", bench.id, check=True)
    bench.finish()
    assert (bench.folder / "told").exists()


def test_a_proc_that_fits_nowhere_does_not_hold_up_the_others(bench):
    bench.submit("true", "request_memory = $(m)", queue="queue m in (1000T, 10, 20)")
    bench.run("condor_wait", "-num", "2", "log", check=True)
    assert bench.ask("condor_q", "ProcId", "JobStatus") == ["0", "1"]
    analysis = bench.run("condor_q", "-better", bench.id).stdout
    assert re.search(r" 0  TARGET.Memory >= RequestMemory", analysis)


def test_a_parallel_job_has_a_copy_for_each_machine(bench):
    bench.submit(
        "echo $1 $_CONDOR_PROCNO $_CONDOR_NPROCS",
        *("universe = parallel", "machine_count = 6", "arguments = $(Node)"),
        *("output = out.$(Node)", '+ParallelShutdownPolicy = "WAIT_FOR_ALL"'),
    )
    bench.finish()
    assert [bench.read(f"out.{n}") for n in range(6)] == [f"{n} {n} 6\n" for n in range(6)]


def test_heavy_programs_move_though_the_environment_is_bare(bench):
    bench.submit("sort /dev/null; echo $1", "arguments = $$(Machine)", "output = out")
    bench.finish()
    programs = bench.cluster.ask("trace", bench.id)["programs"]
    assert [each["host"] + "\n" for each in programs if each["moved"]] == [bench.read("out")]


def test_each_dialect_lists_the_others_jobs(bench):
    bench.submit("true", "hold = true", "batch_name = ours")
    theirs = bench.run("qsub", "-terse", "-h", "-N", "theirs", "-b", "y", "true").stdout.strip()
    assert "ours" in bench.run("qstat").stdout
    assert re.search(rf"theirs .* 1 +1 {theirs}\.0\n", bench.run("condor_q").stdout)
    assert bench.run("condor_rm", theirs).returncode == 0
    assert bench.run("condor_history", theirs, "-af", "JobStatus").stdout == "3\n"


def test_status_and_userprio_show_a_running_job(bench):
    bench.submit("sleep 100", "request_cpus = 3")
    eventually(lambda: bench.ask("condor_q", "JobStatus") == ["2"])
    slot = bench.run("condor_status", "-const", f'JobId == "{bench.id}.0"', "-af", "Name", "Cpus")
    assert slot.stdout.split() == [*bench.ask("condor_q", "RemoteHost"), "3"]
    assert int(bench.run("condor_userprio", "-af", "WeightedResourcesUsed").stdout) >= 3


def test_each_event_is_logged_once_whatever_is_killed(tmp_path):
    with Cluster(tmp_path, nodes=1) as cluster:
        bench = Bench(cluster, tmp_path)
        bench.submit("true", queue="queue 150")
        waiting = cluster.start("condor_wait", "log", stdout=subprocess.PIPE)
        for count, daemon in ((160, "spooler"), (250, "agent")):
            eventually(lambda count=count: len(bench.events()) > count)
            cluster.kill(daemon)
            cluster.up()
        assert waiting.communicate()[0] == "All jobs done.\n"
        expected = [(code, f"{n:03}") for code in ("000", "001", "005", "006") for n in range(150)]
        assert sorted(bench.events()) == expected


HOG = "perl -e '$x = 1 x $ARGV[0]; sleep 1' 200000000"


def test_a_job_that_passes_its_memory_request_is_held_with_the_request_to_make(bench):
    bench.submit(HOG, "request_memory = 1")
    bench.await_hold()
    code, *reason = bench.ask("condor_q", "HoldReasonCode", "HoldReason")
    assert code == "34" and reason[-3:-1] == ["request_memory", "="] and int(reason[-1]) > 128


def test_a_request_that_would_grow_is_no_limit_and_the_log_has_the_peak(bench):
    bench.submit(HOG, "request_memory = MemoryUsage =?= undefined ? 1 : 2 * MemoryUsage")
    bench.finish()
    assert [code for code, _ in bench.events()] == ["000", "001", "006", "005"]
    assert int(re.search(r"(\d+)  -  MemoryUsage", bench.read("log"))[1]) > 128


def test_requirements_can_read_the_usual_attributes_of_a_machine(bench):
    usual = "Disk >= 1 && HasFileTransfer && OpSysAndVer == strcat(OpSysName, OpSysMajorVer)"
    bench.submit("true", f"requirements = {usual}")
    bench.finish()
    assert bench.ask("condor_history", "ExitCode") == ["0"]


@pytest.mark.parametrize("counter", ["JobRunCount", "NumShadowStarts", "NumHolds"])
def test_a_rule_can_count_runs_by_any_of_their_names(bench, counter):
    bench.submit(COUNT, f"on_exit_hold = {counter} < 1", f"on_exit_remove = {counter} >= 1")
    if counter == "NumHolds":
        bench.await_hold()
        assert bench.ask("condor_q", "NumHolds", "ExitCode") == ["1", "1"]
        bench.run("condor_release", bench.id, check=True)
    bench.finish()
    assert bench.ask("condor_history", "ExitCode") == ["2" if counter == "NumHolds" else "1"]


def test_a_memory_request_is_worked_out_for_each_procs_next_start(bench):
    script = """echo $(sed -n 's/^Memory = //p' $_CONDOR_MACHINE_AD) >> seen.$1
        [ $(wc -l < seen.$1) -gt $1 ]"""
    lines = ("arguments = $(Process)", "request_memory = 128 * (NumJobStarts + 1)")
    bench.submit(script, *lines, "max_retries = 5", queue="queue 3")
    bench.finish()
    seen = [bench.read(f"seen.{proc}").split() for proc in range(3)]
    assert seen == [["128"], ["128", "256"], ["128", "256", "384"]]


def test_qedit_changes_only_the_procs_that_it_names(bench):
    script = """echo "$1" $(sed -n 's/^Memory = //p' $_CONDOR_MACHINE_AD)"""
    lines = ("arguments = old", "request_memory = 128", "output = out.$(Process)", "hold = true")
    bench.submit(script, *lines, queue="queue 2")
    edits = ("RequestMemory", "256", 'Args="$(new)"', "JobPrio", "-5")
    said = bench.run("condor_qedit", f"{bench.id}.1", *edits, check=True).stdout
    assert said.startswith('Set attribute "RequestMemory" for 1 matching jobs.\n')
    assert bench.ask("condor_q", "RequestMemory", "JobPrio") == ["128", "0", "256", "-5"]
    for refused in (("Owner", '"root"'), ("RequestMemory", '"much"'), ("RequestMemory",)):
        assert bench.run("condor_qedit", bench.id, *refused).stderr.startswith("ERROR: ")
    bench.run("condor_release", bench.id, check=True)
    bench.finish()
    assert [bench.read("out.0"), bench.read("out.1")] == ["old 128\n", "$(new) 256\n"]


def test_an_ended_job_is_found_in_its_log_and_if_it_asks_in_the_queue(bench):
    bench.submit("exit 3", "leave_in_queue = true", "keep_claim_idle = 20")
    bench.finish()
    assert bench.ask("condor_q", "JobStatus", "ExitCode") == ["4", "3"]
    for command in ("condor_q", "condor_history"):
        listed = bench.run(command, "-userlog", "log", "-af", "JobStatus", "ExitCode", check=True)
        assert listed.stdout == "4 3\n"
    assert re.search(rf"(?m)^ *{bench.id}\.0 .* C  ", bench.run("condor_q", "-nobatch").stdout)
    plain = bench.run("condor_q").stdout
    assert f" {bench.id}.0\n" in plain and plain.count("1 completed") == 2
    assert [bench.run("condor_rm", bench.id).returncode for _ in range(2)] == [0, 1]
    assert f" {bench.id}.0\n" not in bench.run("condor_q").stdout
    assert bench.run("condor_version").stdout.startswith("$CondorVersion: 23.")


@pytest.mark.parametrize(
    ("line", "ends"),
    [
        ("arguments = a$(Process)", ["0 0.0 job a0", "0 0.0 job a1"]),
        ("priority = $(Process) + 4", ["4 0.0 job", "5 0.0 job"]),
        ("description = mine", ["0 0.0 (mine)"] * 2),
        ('+JobDescription = strcat("p", ProcId)', ["0 0.0 (p0)", "0 0.0 (p1)"]),
    ],
)
def test_each_proc_is_listed_with_its_own_priority_and_command(bench, line, ends):
    bench.submit("true", "hold = true", line, queue="queue 2")
    listing = bench.run("condor_q", "-nobatch", bench.id, check=True).stdout
    bench.run("condor_rm", bench.id, check=True)
    assert [" ".join(end.split()) for end in re.findall(r":00 H (.*)", listing)] == ends
    assert "query: 2 jobs; 0 completed, 0 removed, 0 idle, 0 running, 2 held" in listing
