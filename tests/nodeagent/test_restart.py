import os
import resource
import shutil
import signal
import subprocess

import msgspec
import pytest
import zmq
import zmq.auth.thread

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Ending, Fault
from tests.nodeagent.stand_in import is_alive, until


def test_restarted_agent_adopts_running_steps_and_collects_ended_ones(any_node):
    node, epoch = any_node, any_node.hello.epoch
    wait, go = node.gate()
    reported = node.begin("exit 2")
    ending, running = node.begin(f"echo $PPID; {wait}; exit 3"), node.begin("echo $$; sleep 99")
    node.end_of(reported)
    [warden], [sleeper] = node.pids(ending), node.pids(running)
    node.kill_agent()
    go()
    until(lambda: not is_alive(warden))
    hello = node.start()
    assert hello.epoch == epoch
    runs = (reported, ending, running)
    assert set(hello.holdings) == {messages.Holding(run.permit.id, 0) for run in runs}
    node.send(*runs, messages.Signal(running.permit.id, 0, signal.SIGTERM))
    endings = [node.end_of(run).ending for run in runs]
    assert endings == [Ending(2), Ending(3), Ending(signal=signal.SIGTERM)]
    assert node.output(running) == f"{sleeper}\n"


def test_strays_of_a_warden_killed_with_its_agent_are_hunted(any_node):
    run = any_node.begin("setsid sleep 99 & echo $PPID $! $$; wait")
    warden, *strays = any_node.pids(run, 3)
    any_node.kill_agent()
    os.kill(warden, signal.SIGKILL)
    any_node.start()
    assert any_node.end_of(run).ending.fault is Fault.LOST
    assert not any(map(is_alive, strays))


def test_step_that_never_began_is_missing_from_the_holdings(node):
    run = node.begin("true", attached=True)
    node.settle()
    node.kill_agent()
    assert node.start().holdings == (messages.Holding(run.permit.id, None),)


def test_wiped_directory_changes_the_epoch(node):
    epoch = node.hello.epoch
    node.agent.terminate()
    assert node.agent.wait() == 0
    shutil.rmtree(node.directory)
    assert node.start().epoch != epoch


def test_result_waits_for_a_restarted_spooler(node):
    wait, go = node.gate()
    run = node.begin(f"echo 1; {wait}; exit 6")
    node.pids(run)
    node.socket.close()
    go()
    node.listen(node.invitation.endpoint)
    assert node.greet().holdings == (messages.Holding(run.permit.id, 0),)
    assert node.end_of(run).ending == Ending(6)
    node.send(messages.WhoAreYou())
    node.expect(messages.Hello)


@pytest.mark.parametrize("agent_dies", [False, True])
def test_lapsed_lease_ends_only_rerunnable_attempts(stand_in, agent_dies):
    node = stand_in
    node.welcome = msgspec.structs.replace(node.welcome, lease=1.5)
    node.start()
    runs = [node.begin("echo $$; sleep 99", node.permit(rerunnable=flag)) for flag in (True, False)]
    [doomed], [kept] = map(node.pids, runs)
    if agent_dies:
        node.kill_agent()
    until(lambda: not is_alive(doomed))
    node.start() if agent_dies else node.greet()
    assert node.end_of(runs[0]).ending.fault is Fault.LOST
    assert is_alive(kept)


def test_full_disk_refuses_new_steps_and_harms_no_old_one(node):
    wait, go = node.gate()
    old = node.begin(f"echo 1; {wait}; exit 6")
    node.pids(old)
    before = resource.prlimit(node.agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.agent.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    assert node.finish("true")[0].fault is Fault.HOST
    go()
    assert node.end_of(old).ending == Ending(6)
    node.kill_agent()
    node.start()
    assert node.end_of(old).ending == Ending(6)


def complaint(node):
    agent = node.spawn_agent(stderr=subprocess.PIPE, text=True)
    text = agent.communicate(timeout=30)[1]
    assert agent.returncode == 1
    assert text.count("\n") == 1, text
    return text


def test_second_agent_in_one_directory_is_refused(node):
    assert "another agent is running" in complaint(node)
    assert node.finish("true")[0] == Ending()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [({"version": 99}, "protocol 99"), ({"secret_key": "short"}, "damaged")],
)
def test_bad_join_file_is_named(stand_in, damage, cause):
    stand_in.invitation = msgspec.structs.replace(stand_in.invitation, **damage)
    assert cause in complaint(stand_in)


def test_refused_key_is_named(stand_in):
    authenticator = zmq.auth.thread.ThreadAuthenticator(stand_in.context)
    authenticator.start()
    authenticator.configure_curve(location=stand_in.home)
    try:
        assert "refuses this node's key" in complaint(stand_in)
    finally:
        authenticator.stop()
