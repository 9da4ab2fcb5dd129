"""libdrmaa.so, through PyPI's `drmaa` in a process of its own, and from C."""

import subprocess
import sys
import textwrap
from datetime import datetime
from pathlib import Path

import pytest

from spooler.dialects.gridengine.drmaa_template import BadAttribute, start_time
from tests.cluster import Cluster, eventually, is_running

SOURCE = Path(__file__).parents[3] / "spooler/native/drmaa"
PRELUDE = """
import os, signal, threading, time
from drmaa import JobControlAction as Action, JobSubmissionState, JobTemplate, Session
s = Session()
s.initialize()
HELD = {"jobSubmissionState": JobSubmissionState.HOLD_STATE}

def template(command, *args, **attributes):
    job = s.createJobTemplate()
    usual = {"workingDirectory": os.getcwd(), "outputPath": ":/dev/null", "joinFiles": True}
    for name, value in {"remoteCommand": command, "args": args, **usual, **attributes}.items():
        setattr(job, name, value)
    return job

def submit(*argv, **attributes):
    return s.runJob(template(*argv, **attributes))

def finish(job):
    info = s.wait(job)
    return "aborted" if info.wasAborted else info.terminatedSignal or info.exitStatus

def error(call, *args, **keywords):
    try:
        call(*args, **keywords)
    except Exception as raised:
        return f"{type(raised).__name__} {raised}"

def until(job, state):
    while s.jobStatus(job) != state:
        time.sleep(0.02)
"""


def client(cluster, folder, code):
    library = {"DRMAA_LIBRARY_PATH": str(cluster.folder / "bin/libdrmaa.so")}
    argv = (sys.executable, "-u", "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code))
    return cluster.start(*argv, cwd=folder, env=library, stdout=subprocess.PIPE)


@pytest.fixture
def says(cluster, tmp_path):
    def run(code):
        with client(cluster, tmp_path, code) as process:
            lines = process.stdout.read().splitlines()
        assert process.returncode == 0
        return lines

    return run


def test_arguments_and_variables_stay_text(says, tmp_path):
    assert says("""
        script = 'printf "[%s]" "$JOB_NAME" "$WORD" "$@"'
        job = submit("sh", "-c", script, "-", "a b", "$(id)", "", jobName="first",
                     jobEnvironment={"WORD": "x,y='z'"}, outputPath="elsewhere.org:out")
        print(finish(job))
    """) == ["0"]
    assert (tmp_path / "out").read_text() == "[first][x,y='z'][a b][$(id)][]"


def test_each_task_of_a_bulk_has_its_own_paths_and_result(says, tmp_path):
    for index in (2, 5, 8):
        (tmp_path / f"d{index}").mkdir()
    assert says("""
        index = JobTemplate.PARAMETRIC_INDEX
        bulk = template("sh", "-c", "pwd; exit $SGE_TASK_ID", workingDirectory=f"d{index}",
                        outputPath=f":{JobTemplate.WORKING_DIRECTORY}/out.{index}")
        jobs = s.runBulkJobs(bulk, 2, 9, 3)
        print([(job.split(".")[1], finish(job)) for job in jobs])
    """) == ["[('2', 2), ('5', 5), ('8', 8)]"]
    assert (tmp_path / "d5/out.5").read_text() == f"{tmp_path}/d5\n"


def test_a_job_that_cannot_start_ends_and_does_not_pass_for_a_success(says):
    assert says("""
        job = submit("true", outputPath=":/no/such/folder/out")
        s.synchronize([job])
        print(s.jobStatus(job))
        info = s.wait(job)
        print(info.wasAborted, info.hasExited, info.exitStatus)
        print(finish(submit("sh", "-c", "kill -TERM $$")))
    """) == ["failed", "True False 1", "SIGTERM"]


def test_status_follows_each_action(says):
    assert says("""
        job = submit("sleep", "1000", **HELD)
        print(s.jobStatus(job), s.jobStatus(submit("true", nativeSpecification=f"-hold_jid {job}")))
        print(error(s.control, job, Action.SUSPEND).split()[0])
        for action, state in [("release", "running"), ("suspend", "user_suspended"),
                              ("resume", "running"), ("terminate", "failed")]:
            s.control(job, action)
            until(job, state)
        s.synchronize([Session.JOB_IDS_SESSION_ALL], dispose=True)
        print(error(s.wait, job).split()[0])
    """) == [
        "user_on_hold system_on_hold",
        "SuspendInconsistentStateException",
        "InvalidJobException",
    ]


def test_a_wait_gives_up_at_its_timeout_and_loses_nothing(says):
    assert says("""
        job = submit("false", **HELD)
        print(error(s.wait, job, 0).split()[0], error(s.wait, job, 1).split()[0])
        s.control(Session.JOB_IDS_SESSION_ALL, Action.RELEASE)
        until(job, "done")
        print(s.wait(Session.JOB_IDS_SESSION_ANY, 0).exitStatus)
    """) == ["ExitTimeoutException ExitTimeoutException", "1"]


def test_refusals_name_their_cause(says):
    lines = says("""
        for native in ("-nosuch", "-q nosuch.q", "-sync y", "-t 1-3"):
            print(error(submit, "true", nativeSpecification=native))
        print(error(submit, "true", jobCategory="nosuch"))
        print(error(submit, "true", startTime="soon"))
        print(error(submit, "true", deadlineTime="10:00"))
        print(error(s.jobStatus, "12; x"))
    """)
    causes = ["-nosuch", "nosuch.q", "-sync", "-t", ".qtask", "soon", "deadline", "12; x"]
    assert [cause for cause, line in zip(causes, lines, strict=True) if cause not in line] == []


def test_threads_share_the_results_while_children_are_ignored(says):
    assert says("""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        results = []
        def work(thread):
            for turn in range(4):
                submit("sh", "-c", f"exit {4 * thread + turn}")
                results.append(finish(Session.JOB_IDS_SESSION_ANY))
        threads = [threading.Thread(target=work, args=(n,)) for n in range(6)]
        [each.start() for each in threads], [each.join() for each in threads]
        print(sorted(results) == list(range(24)))
    """) == ["True"]


def test_exit_ends_the_wait_of_another_thread(says):
    assert says("""
        job = submit("true", **HELD)
        waiter = threading.Thread(target=lambda: print(error(s.wait, job).split()[0]))
        waiter.start()
        s.jobStatus(job), s.exit(), waiter.join()
        s.initialize(), s.control(job, Action.TERMINATE)
    """) == ["NoActiveSessionException"]


def test_a_wait_outlasts_the_spooler_and_leaves_no_process(tmp_path):
    code = """
        first, second = submit("sh", "-c", "exit 7", **HELD), submit("true", **HELD)
        print(first), print(finish(first)), s.wait(second)
    """
    with Cluster(tmp_path, nodes=1) as cluster, client(cluster, tmp_path, code) as host:
        children = Path(f"/proc/{host.pid}/task/{host.pid}/children")
        job = host.stdout.readline().strip()
        eventually(children.read_text)
        cluster.kill()
        cluster.up()
        cluster.run("qrls", job, check=True)
        assert host.stdout.readline() == "7\n"
        waiting = int(eventually(children.read_text))
        host.kill()
        eventually(lambda: not is_running(waiting))


def test_a_c_program_with_no_spooler_gets_an_error_and_lives_on(cluster, tmp_path):
    source = """
        #include <drmaa.h>
        #include <stdio.h>
        int main(void) {
            char error[DRMAA_ERROR_STRING_BUFFER];
            int code = drmaa_init(NULL, error, sizeof error);
            printf("%d %d %s", code, drmaa_run_job(NULL, 0, NULL, NULL, 0), error);
        }
    """
    links = cluster.folder / "bin"
    build = ["cc", "-xc", "-", f"-I{SOURCE}", f"-L{links}", f"-Wl,-rpath,{links}", "-ldrmaa"]
    subprocess.run(build, input=source, text=True, cwd=tmp_path, check=True)
    done = cluster.run(tmp_path / "a.out", env={"BPSPOOL_HOME": str(tmp_path)}, check=True)
    assert done.stdout.startswith("2 4 ") and "no spooler in" in done.stdout


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2030/01/02 03:04:05 +01:00", "2030-01-02T03:04:05+01:00"),
        ("13:00 +00:00", "2026-03-10T13:00+00:00"),
        ("11:00 +00:00", "2026-03-11T11:00+00:00"),
        ("09 11:00 -02:30", "2026-04-09T11:00-02:30"),
        ("02/29 00:00 +00:00", "2028-02-29T00:00+00:00"),
    ],
)
def test_a_start_time_with_no_year_is_the_next_that_fits(text, meant):
    now = datetime.fromisoformat("2026-03-10T12:00+00:00").timestamp()
    assert start_time(text, now) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("text", ["25:00", "02/30 10:00", "2030/13/01 10:00", "10:00 +99:00"])
def test_a_start_time_that_never_comes_is_refused(text):
    with pytest.raises(BadAttribute):
        start_time(text, 0)
