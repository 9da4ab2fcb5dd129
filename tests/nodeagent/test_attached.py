import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.messages import Signal
from tests.nodeagent.stand_in import NOBODY, is_alive, read_until, until

# Like the real client, it passes on what was sent to it alone, and outlives the terminal's Ctrl-C.
CLIENT = """
import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: None)
signal.signal(signal.SIGTERM, lambda number, _: os.kill(warden, number))
warden = os.posix_spawn(sys.argv[1], sys.argv[1:], {})
print("ended", os.waitstatus_to_exitcode(os.waitpid(warden, 0)[1]))
"""


def warden(node, run):
    return [node.directory / "bin/warden", "attach", node.directory, str(run.permit.id)]


def client(node, run, **popen):
    argv = [sys.executable, "-c", CLIENT, *warden(node, run)]
    options = {"stdout": subprocess.PIPE, "bufsize": 0, "start_new_session": True}
    return subprocess.Popen(argv, **options | popen)


def test_script_keeps_the_clients_descriptors_umask_and_ignored_signals(node):
    def inherit():
        os.umask(0o037)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with open(node.home / "extra", "w") as extra:
        script = f"cat; umask; pwd; kill -HUP $$; echo hi >/dev/fd/{extra.fileno()}; exit 3"
        run = node.step(script, attached=True)
        waiting = client(
            node,
            run,
            stdin=subprocess.PIPE,
            pass_fds=[extra.fileno()],
            cwd="/usr",
            preexec_fn=inherit,
        )
    until(lambda: psutil.Process(waiting.pid).children())
    node.send(run)
    assert waiting.communicate(b"in\n")[0] == b"in\n0037\n/usr\nended 3\n"
    assert (node.home / "extra").read_text() == "hi\n"
    assert node.end_of(run).ending == Ending(status=3)


def test_signal_to_the_client_ends_script_and_warden_alike(node):
    run = node.begin("echo ready; exec sleep 99", attached=True)
    waiting = client(node, run)
    waiting.stdout.readline()
    waiting.terminate()
    assert waiting.communicate()[0] == b"ended -15\n"
    assert node.end_of(run).ending == Ending(signal=signal.SIGTERM)


def test_spoolers_signal_spares_the_client(node):
    run = node.begin("sh -c 'echo ready; exec sleep 99'; true", attached=True)
    waiting = client(node, run)
    waiting.stdout.readline()
    node.send(Signal(run.permit.id, 0, signal.SIGUSR2))
    assert waiting.communicate()[0] == b"ended -12\n"


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_death_of_the_client_leaves_nothing(any_node, kill):
    run = any_node.begin("setsid sh -c 'echo $$; exec sleep 99' & wait", attached=True)
    with client(any_node, run) as waiting:
        daemon = int(waiting.stdout.readline())
        kill(waiting.pid, signal.SIGKILL)
    assert any_node.end_of(run).ending.fault is Fault.DETACHED
    assert not is_alive(daemon)


def test_terminal_reads_stops_and_interrupts_as_it_does_locally(node):
    script = (
        'trap "echo caught; exit 5" INT; echo rea""dy; while read x </dev/tty; do echo got$x; done'
    )
    run = node.begin(script, attached=True)
    (node.home / "client.py").write_text(CLIENT)
    shell, terminal = pty.fork()
    if not shell:
        os.execvpe("bash", ["bash", "--norc", "-i"], {"PATH": os.defpath, "HISTFILE": ""})
    command = " ".join(map(str, [sys.executable, node.home / "client.py", *warden(node, run)]))

    def type_in(keys, shown):
        os.write(terminal, keys.encode())
        return read_until(terminal, shown)

    type_in(command + "\n", b"ready")
    type_in("1\n", b"got1")
    type_in("\x1a", b"Stopped")
    program = psutil.Process(shell).children()[0].children()[0].children()[0]
    until(lambda: program.status() == psutil.STATUS_STOPPED)
    type_in("fg\n2\n", b"got2")
    assert type_in("\x03", b"ended 5").count(b"caught") == 1
    os.close(terminal)
    os.waitpid(shell, 0)


def test_attached_step_survives_a_restart_of_the_agent(node):
    run = node.begin("echo ready; read line; exit 4", attached=True)
    waiting = client(node, run, stdin=subprocess.PIPE)
    waiting.stdout.readline()
    node.kill_agent()
    node.start()
    waiting.communicate(b"\n")
    assert node.end_of(run).ending == Ending(status=4)


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_only_the_owner_may_attach(node):
    run = node.begin("echo secret", node.permit(NOBODY), attached=True)
    refused = subprocess.run(warden(node, run), capture_output=True)
    assert (refused.returncode, refused.stdout) == (125, b"")
    assert b"another user's" in refused.stderr
