"""A script that `bpspool run` starts is its command's descendant, and lives and dies with it."""

import os
import pty
import shlex
import signal
from subprocess import PIPE

import psutil
import pytest

from spooler.api import Client, JobState
from tests.cluster import BPSPOOL, Cluster, eventually, is_running
from tests.terminal import read_until


def start(cluster, script, **options):
    options = {"stdout": PIPE, "start_new_session": True} | options
    return cluster.start("bpspool", "run", "sh", "-c", script, **options)


def ended_job(cluster):
    client = Client(cluster.home)
    return client.wait(max(job.id for job in client.jobs(ended=100)), timeout=60)[0]


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("attached"), nodes=1) as cluster:
        yield cluster


def test_script_keeps_the_clients_descriptors_umask_and_ignored_signals(own, tmp_path):
    def inherit():
        os.umask(0o037)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with open(tmp_path / "extra", "w") as extra:
        script = f"cat; umask; pwd; kill -HUP $$; echo hi >/dev/fd/{extra.fileno()}; exit 3"
        options = {"pass_fds": [extra.fileno()], "cwd": "/usr", "preexec_fn": inherit}
        run = start(own, script, stdin=PIPE, **options)
    assert run.communicate("in\n")[0] == "in\n0037\n/usr\n"
    assert (tmp_path / "extra").read_text() == "hi\n"
    assert run.returncode == ended_job(own).status == 3


def test_signal_to_the_client_ends_script_and_client_alike(own):
    with start(own, "echo ready; exec sleep 99") as run:
        run.stdout.readline()
        run.terminate()
    assert run.returncode == -signal.SIGTERM
    assert ended_job(own).status == 128 + signal.SIGTERM


def test_spoolers_signal_reaches_the_scripts_children_and_spares_the_client(own):
    with start(own, "sh -c 'echo $$ $BPSPOOL_ATTEMPT; read line'; exit 4", stdin=PIPE) as run:
        child, attempt = run.stdout.readline().split()
        job = attempt.partition(".")[0]
        own.run("qmod", "-sj", job, check=True)
        try:
            eventually(lambda: is_stopped(int(child)))
            assert not is_stopped(run.pid)
        finally:
            own.run("qmod", "-usj", job, check=True)
    assert run.returncode == 4


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_death_of_the_client_leaves_nothing(any_cluster, kill):
    with start(any_cluster, "setsid sh -c 'echo $$; exec sleep 99' & wait") as run:
        daemon = int(run.stdout.readline())
        kill(run.pid, signal.SIGKILL)
    assert ended_job(any_cluster).state is JobState.CANCELLED
    assert not is_running(daemon)


def test_terminal_reads_stops_and_interrupts_as_it_does_locally(own, tmp_path):
    (tmp_path / "job.sh").write_text(
        '#!/bin/sh\ntrap "echo caught; exit 5" INT; echo $$ > pid; echo ready\n'
        "while read x </dev/tty; do echo got$x; done\n"
    )
    shell, terminal = pty.fork()
    if not shell:
        os.chdir(tmp_path)
        os.execvpe("bash", ["bash", "--norc", "-i"], own.environment | {"HISTFILE": ""})

    def type_in(keys, shown):
        os.write(terminal, keys.encode())
        return read_until(terminal, shown)

    type_in(f"{shlex.join(BPSPOOL)} run job.sh\n", b"ready")
    type_in("1\n", b"got1")
    type_in("\x1a", b"Stopped")
    eventually(lambda: is_stopped(int((tmp_path / "pid").read_text())))
    type_in("fg; echo ended $?\n2\n", b"got2")
    assert type_in("\x03", b"ended 5").count(b"caught") == 1
    os.close(terminal)
    os.waitpid(shell, 0)


def test_script_survives_a_restart_of_the_agent(own):
    with start(own, "echo ready; read line; exit 4", stdin=PIPE) as run:
        run.stdout.readline()
        own.kill("agent")
        own.up()
        run.communicate("\n")
    assert run.returncode == ended_job(own).status == 4
