import os
import signal
import stat
import subprocess

import psutil
import pytest

from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.messages import Forget, SetTimeout, Signal, Sweep, Swept
from tests.cluster import eventually, is_running
from tests.nodeagent.stand_in import ME, NOBODY

as_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root")


def test_step_reports_its_status_signal_and_usage(node):
    assert node.finish("echo out; echo err >&2; exit 7") == (Ending(status=7), "out\nerr\n")
    ended = node.end_of(node.begin("head -c 30000000 /dev/zero | tail >/dev/null; kill -TERM $$"))
    assert ended.ending == Ending(signal=signal.SIGTERM)
    assert ended.usage.peak_memory > 30e6
    assert ended.usage.user_seconds + ended.usage.system_seconds > 0


def test_job_starts_clean_whatever_the_agent_inherited(stand_in):
    with open(os.devnull) as orphan:
        ignore = lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)  # noqa: E731
        stand_in.start(pass_fds=[orphan.fileno()], preexec_fn=ignore)
    grep = (b"grep", b"-E", b"^Sig(Ign|Blk)", b"/proc/self/status")
    _, masks = stand_in.finish("", program=b"grep", argv=grep)
    assert masks.split()[1::2] == ["0" * 16] * 2
    _, text = stand_in.finish("ls /proc/$$/fd; echo $$; cut -d' ' -f6 /proc/$$/stat")
    *descriptors, pid, session = text.split()
    assert (descriptors, session) == (["0", "1", "2"], pid)


def test_launch_sets_files_environment_umask_and_limits(node):
    (node.home / "in").write_text("input\n")
    (node.home / "logs").mkdir()
    scratch = node.home / "deep/er/scratch"
    script = (
        b'cat; umask; ulimit -t; ls -d "${0%/*}/tmp"; echo "$ODD $BPSPOOL_ATTEMPT" >&2; exit\n\0'
    )
    ending, _ = node.finish(
        "",
        program=bytes(scratch / "job"),
        argv=(b"job",),
        scratch=bytes(scratch),
        files={"job": script},
        environment=(b"PATH=/bin:/usr/bin", b"ODD=a\n\xff", b"BPSPOOL_ATTEMPT=9.9.9"),
        stdin=b"in",
        stdout=b"logs",
        stdout_name=b"o",
        stderr=b"logs/e",
        umask=0o027,
        limits={"CPU": (77, -1)},
    )
    assert ending == Ending()
    assert (node.home / "logs/o").read_text().split() == ["input", "0027", "77", f"{scratch}/tmp"]
    assert (node.home / "logs/e").read_bytes() == b"a\n\xff 1.1.1\n"
    assert stat.S_IMODE((node.home / "logs/o").stat().st_mode) == 0o640
    assert not scratch.exists()


def test_output_is_appended_unless_truncated(node):
    path = bytes(node.home / "log")
    node.finish("echo a", stdout=path)
    assert node.finish("echo b", stdout=path)[1] == "a\nb\n"
    assert node.finish("echo c; echo d >&2", stdout=path, stderr=path, truncate=True)[1] == "c\nd\n"


def test_each_fault_names_its_path(node):
    for field, path, fault, status in [
        ("directory", b"/no/such", Fault.DIRECTORY, 1),
        ("stdin", b"/no/such", Fault.INPUT, 1),
        ("stdout", b"/no/such", Fault.OUTPUT, 1),
        ("scratch", b"/proc/no/such", Fault.HOST, 1),
        ("program", b"no-such", Fault.PROGRAM, 127),
        ("program", b"/etc/passwd", Fault.PROGRAM, 126),
    ]:
        ending, _ = node.finish("true", **{field: path})
        assert (ending.fault, ending.status) == (fault, status)
        assert path.decode() in ending.detail


def test_repeated_run_starts_nothing_even_after_forget(node):
    run = node.begin("echo once")
    node.send(run)
    node.end_of(run)
    node.send(run, Forget(run.permit.id), run)
    node.settle()
    node.send(run)
    node.finish("true")
    assert node.output(run) == "once\n"


def test_warning_comes_before_the_timeout(node):
    script = "trap 'echo warned' USR1; while :; do sleep 9 & wait; done"
    ending, text = node.finish(script, warning=0.5, timeout=1)
    assert (ending.fault, ending.signal, text) == (Fault.TIMEOUT, signal.SIGKILL, "warned\n")


def test_a_raised_timeout_holds_also_with_no_agent(node):
    run = node.step("echo $$; sleep 1; echo later; sleep 99", timeout=0.9)
    node.send(run, SetTimeout(run.permit.id, 0, 2), SetTimeout(run.permit.id, 0, 2))
    (pid,) = node.pids(run)
    node.settle()
    node.kill_agent()
    eventually(lambda: not is_running(pid))
    node.start()
    assert node.end_of(run).ending.fault is Fault.TIMEOUT
    assert node.output(run) == f"{pid}\nlater\n"


def test_step_that_blocks_on_its_input_can_be_killed(node):
    os.mkfifo(node.home / "fifo")
    run = node.begin("true", stdin=b"fifo")
    node.send(Signal(run.permit.id, 0, signal.SIGKILL))
    assert node.end_of(run).ending == Ending(signal=signal.SIGKILL)


def test_signal_right_after_run_is_not_lost(node):
    run = node.step("sleep 99")
    node.send(run, Signal(run.permit.id, 0, signal.SIGTERM))
    assert node.end_of(run).ending == Ending(signal=signal.SIGTERM)


def test_stop_and_continue_reach_daemons_and_the_last_wins(node):
    run = node.begin("setsid sleep 99 & echo $! $$; wait")
    processes = [psutil.Process(pid) for pid in node.pids(run, 2)]
    stop, resume = (Signal(run.permit.id, 0, n) for n in (signal.SIGSTOP, signal.SIGCONT))
    node.send(resume, stop)
    eventually(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes))
    node.send(stop, resume)
    eventually(lambda: all(each.status() == psutil.STATUS_SLEEPING for each in processes))


def test_nothing_survives_a_sweeping_step(any_node):
    hop = any_node.home / "hop"
    hop.write_text(f"exec 9>>{hop}.lock; flock -s 9; perl -e 'fork and exit while time < $^T + 60'")
    run = any_node.begin(f"(setsid env -i sleep 99 & echo $!); setsid sh {hop}")
    any_node.end_of(run)
    assert not is_running(*any_node.pids(run))
    assert os.system(f"flock -n {hop}.lock true") == 0


def test_nothing_survives_a_killed_warden(any_node):
    run = any_node.begin("(setsid env -i sleep 99 & echo $!); echo $$; kill -9 $PPID; sleep 99")
    assert any_node.end_of(run).ending.fault is Fault.LOST
    assert not any(map(is_running, any_node.pids(run, 2)))


def test_stopped_warden_does_not_save_its_job(node):
    run = node.begin("kill -STOP $PPID; echo $$; sleep 99")
    node.pids(run)
    node.send(Signal(run.permit.id, 0, signal.SIGKILL))
    assert node.end_of(run).ending == Ending(signal=signal.SIGKILL)


def test_daemons_of_a_prep_step_live_until_the_sweep(node):
    permit, exports = node.permit(), bytes(node.home / "exports")
    script = "setsid sleep 99 & echo $!; echo A=1 >exports"
    prep = node.begin(script, permit, sweeps=False, last=False, exports=exports)
    assert node.end_of(prep).exports == b"A=1\n"
    node.finish("true", permit, step=1, sweeps=False, last=False)
    assert is_running(*node.pids(prep))
    node.send(Sweep(permit.id, 1))
    node.expect(Swept)
    assert not is_running(*node.pids(prep))


def test_forget_kills_and_removes_an_awkward_scratch_directory(node):
    (node.home / "kept").mkdir()
    (node.home / "kept/file").touch()
    script = f"""cd scratch/*/tmp; ln -s {node.home}/kept link; mkdir -p shut/in {"d/" * 200}
        chmod 0 shut/in shut; echo $$; sleep 99"""
    run = node.begin(script, node.permit(NOBODY if os.getuid() == 0 else ME), last=False)
    [pid] = node.pids(run)
    node.send(Forget(run.permit.id))
    eventually(lambda: not os.path.exists(run.launch.scratch))
    assert not is_running(pid)
    assert (node.home / "kept/file").exists()


@as_root
def test_job_has_only_its_owners_rights(node):
    _, text = node.finish("id -u; id -G", node.permit(NOBODY))
    assert text.split() == ["65534", "65534", "4242"]
    secret = node.home / "secret"
    secret.touch(0o600)
    for field, fault in {"stdin": Fault.INPUT, "stdout": Fault.OUTPUT}.items():
        assert node.finish("true", node.permit(NOBODY), **{field: bytes(secret)})[0].fault is fault


@as_root
def test_outputs_are_the_owners_when_the_step_runs_as_root(node):
    run = node.begin("id -u", node.permit(NOBODY), user=ME)
    node.end_of(run)
    assert (node.output(run), os.stat(run.launch.stdout).st_uid) == ("0\n", NOBODY.uid)
    secret = node.home / "secret"
    secret.touch(0o600)
    ending, _ = node.finish("true", node.permit(NOBODY), user=ME, stdout=bytes(secret))
    assert ending.fault is Fault.OUTPUT


@as_root
def test_scratch_directory_that_another_user_made_is_refused(node):
    (node.home / "planted").mkdir()
    (node.home / "planted").chmod(0o777)
    ending, _ = node.finish("true", node.permit(NOBODY), scratch=bytes(node.home / "planted"))
    assert ending.fault is Fault.HOST


@as_root
def test_only_the_owner_may_attach(node):
    run = node.begin("echo secret", node.permit(NOBODY), attached=True)
    warden = [node.directory / "bin/warden", "attach", node.directory, str(run.permit.id)]
    refused = subprocess.run(warden, capture_output=True)
    assert (refused.returncode, refused.stdout) == (125, b"")
    assert b"another user's" in refused.stderr
