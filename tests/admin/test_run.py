import os
import signal
import subprocess

import pytest

from tests.cluster import Cluster, eventually, is_running, outer_pid


def script(folder, text, mode=0o644, name="job.sh"):
    (folder / name).write_bytes(text.encode())
    (folder / name).chmod(mode)
    return name


def last_job(cluster):
    return cluster.ask("jobs", "--all")[-1]


def test_a_script_runs_in_place_with_our_streams_and_its_status(cluster, tmp_path):
    name = script(tmp_path, '#!/bin/sh -e\necho "$0" "$@"; sort; echo oops >&2; exit 3\n')
    done = cluster.bpspool("run", name, "--slots", "a b", cwd=tmp_path, input="b\na\n")
    assert (done.returncode, done.stdout, done.stderr) == (
        3,
        "./job.sh --slots a b\na\nb\n",
        "oops\n",
    )
    programs = cluster.ask("trace", last_job(cluster)["id"])["programs"]
    assert [each["argv"] for each in programs if each["moved"]] == [["sort"]]


def test_death_by_a_signal_is_passed_on(cluster, tmp_path):
    name = script(tmp_path, "kill -USR1 $$")
    assert cluster.bpspool("run", name, cwd=tmp_path).returncode == -signal.SIGUSR1


def test_python_leaves_no_mark_on_the_script(cluster, tmp_path):
    name = script(tmp_path, 'echo "${LC_CTYPE-unset}"; grep SigIgn /proc/self/status')
    plain = {"LC_ALL": "", "LANG": "C"}
    local = cluster.run("bash", name, cwd=tmp_path, env=plain)
    assert cluster.bpspool("run", name, cwd=tmp_path, env=plain).stdout == local.stdout


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [(None, 127, "no such file"), ("#!/bin/sh\r\n", 126, "CRLF"), ("\ufefftrue\n", 126, "BOM")],
)
def test_a_script_that_cannot_run_gets_one_line(cluster, tmp_path, text, status, cause):
    done = cluster.bpspool("run", script(tmp_path, text) if text else "job.sh", cwd=tmp_path)
    assert done.returncode == status
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_python_script_with_no_first_line_is_not_given_to_a_shell(cluster, tmp_path):
    done = cluster.bpspool("run", script(tmp_path, "print(1)\n", name="a.py"), cwd=tmp_path)
    assert done.returncode == 126 and "python3 a.py" in done.stderr


@pytest.mark.parametrize("prefix", ["#$", "#PBS", "#SBATCH"])
def test_directives_are_not_ignored_in_silence(cluster, tmp_path, prefix):
    name = script(tmp_path, f"#$HOME/old\n{prefix} -a b\n{prefix} -c d\necho ran")
    done = cluster.bpspool("run", name, cwd=tmp_path)
    assert (done.stdout, len(done.stderr.splitlines())) == ("ran\n", 1)
    assert f"job.sh:2: `bpspool run` ignores {prefix} lines" in done.stderr


def test_it_says_how_many_slots_to_ask_for(cluster, tmp_path):
    name = script(tmp_path, "seq 100000 | gzip | gzip -d | sort -n | tail -1")
    done = cluster.bpspool("run", "--slots", 1, name, cwd=tmp_path)
    assert done.stdout == "100000\n"
    assert "ask for --slots" in done.stderr


@pytest.mark.parametrize(
    ("options", "moves"),
    [((), True), (("--stay", "sort"), False), (("--placement", "master"), False)],
)
def test_placement_and_rules_decide_what_moves(cluster, tmp_path, options, moves):
    cluster.bpspool(
        "run", *options, script(tmp_path, "sort /dev/null; :"), cwd=tmp_path, check=True
    )
    programs = cluster.ask("trace", last_job(cluster)["id"])["programs"]
    assert any(each["moved"] for each in programs) == moves


def test_placement_node_runs_the_script_itself_on_a_node(cluster, tmp_path):
    name = script(tmp_path, "echo $BPSPOOL_AGENT")
    assert "/nodes/node" in cluster.bpspool("run", "--placement", "node", name, cwd=tmp_path).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_when_it_is_killed(cluster, tmp_path, number):
    daemon = (
        "perl -e 'use POSIX; fork and exit; setsid; print $$, qq(\\n); close STDOUT; sleep 999'"
    )
    name = script(tmp_path, f"{daemon}; sleep 999")
    with cluster.start("bpspool", "run", name, cwd=tmp_path, stdout=subprocess.PIPE) as run:
        pid = outer_pid(run.stdout.readline(), tmp_path)
        job = last_job(cluster)["id"]
        run.send_signal(number)
    cluster.bpspool("wait", job)
    assert not is_running(pid)


def test_a_waiting_job_says_why_and_goes_with_its_client(cluster, tmp_path):
    command = ("bpspool", "run", "--slots", "99", script(tmp_path, "true"))
    with cluster.start(*command, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        assert "waits" in run.stderr.readline()
        run.kill()
    eventually(lambda: last_job(cluster)["state"] == "cancelled")


def test_a_bare_machine_gets_a_private_spooler(tmp_path):
    bare = Cluster(tmp_path, nodes=0)
    del bare.environment["BPSPOOL_HOME"]
    bare.environment["XDG_STATE_HOME"] = str(tmp_path / "state")
    try:
        done = bare.bpspool("run", "--slots", "9999", script(tmp_path, "nproc | sort"))
        assert done.stdout == f"{len(os.sched_getaffinity(0))}\n"
        bare.bpspool("down", check=True)
        assert bare.bpspool("shell", "qstat").returncode == 0
    finally:
        bare.bpspool("down")


def test_a_named_home_is_never_started_by_accident(tmp_path):
    unstarted = Cluster(tmp_path, nodes=0)
    done = unstarted.bpspool("run", script(tmp_path, "true"))
    assert done.returncode and "bpspool up" in done.stderr
    assert not (unstarted.home / "store.sqlite").exists()


def test_a_home_that_cannot_be_made_is_named_with_the_cure(tmp_path):
    unstarted = Cluster(tmp_path, nodes=0)
    unstarted.environment["BPSPOOL_HOME"] = "/proc/home"
    assert "set BPSPOOL_HOME to a folder" in unstarted.bpspool("up").stderr
    assert unstarted.bpspool("run", "true").stderr.startswith("bpspool: no spooler in /proc/home")
