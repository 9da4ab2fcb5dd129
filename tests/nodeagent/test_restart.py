import os
import resource
import shutil
import signal

import msgspec
import psutil
import pytest

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Ending, Fault
from tests.cluster import eventually, is_running


def test_restarted_agent_adopts_running_steps_and_collects_ended_ones(any_node):
    node, epoch = any_node, any_node.hello.epoch
    wait, go = node.gate()
    reported = node.begin("exit 2")
    ending, running = node.begin(f"echo $PPID; {wait}; exit 3"), node.begin("echo $$; sleep 99")
    node.end_of(reported)
    [warden], [sleeper] = node.pids(ending), node.pids(running)
    node.kill_agent()
    go()
    eventually(lambda: not is_running(warden))
    hello = node.start()
    assert hello.epoch == epoch
    runs = (reported, ending, running)
    assert set(hello.holdings) == {messages.Holding(run.permit.id, 0) for run in runs}
    node.send(*runs, messages.Signal(running.permit.id, 0, signal.SIGTERM))
    endings = [node.end_of(run).ending for run in runs]
    assert endings == [Ending(2), Ending(3), Ending(signal=signal.SIGTERM)]
    assert node.output(running) == f"{sleeper}\n"


def test_orphans_of_a_warden_killed_with_its_agent_are_hunted(any_node):
    run = any_node.begin("setsid sleep 99 & echo $PPID $! $$; wait")
    warden, *orphans = any_node.pids(run, 3)
    any_node.kill_agent()
    os.kill(warden, signal.SIGKILL)
    any_node.start()
    assert any_node.end_of(run).ending.fault is Fault.LOST
    assert not any(map(is_running, orphans))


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


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def with_short_lease(node):
    node.welcome = msgspec.structs.replace(node.welcome, lease=1.5)
    node.start()
    return node


@pytest.mark.parametrize("agent_dies", [False, True])
def test_lapsed_lease_kills_rerunnable_steps_and_pauses_the_others(stand_in, agent_dies):
    node = with_short_lease(stand_in)
    script = "sleep 99 & kill -STOP $!; echo $$ $!; sleep 99"
    runs = [node.begin(script, node.permit(rerunnable=flag)) for flag in (True, False)]
    [doomed, _], [kept, stopped_before] = (node.pids(run, 2) for run in runs)
    if agent_dies:
        node.kill_agent()
    eventually(lambda: not is_running(doomed) and is_stopped(kept))
    node.start() if agent_dies else node.greet()
    assert node.end_of(runs[0]).ending.fault is Fault.LOST
    eventually(lambda: not is_stopped(kept))
    assert is_stopped(stopped_before)


def test_paused_step_that_the_spooler_gave_up_dies_without_running_again(stand_in):
    node = with_short_lease(stand_in)
    run = node.begin("trap 'echo continued' CONT; echo $$; while :; do sleep 0.05; done")
    [pid] = node.pids(run)
    eventually(lambda: is_stopped(pid))
    node.expect(messages.Hello)
    node.send(messages.Forget(run.permit.id), node.welcome)
    eventually(lambda: not is_running(pid))
    assert node.output(run) == f"{pid}\n"


def test_paused_step_dies_when_its_agents_directory_is_deleted(stand_in):
    node = with_short_lease(stand_in)
    [pid] = node.pids(node.begin("echo $$; sleep 99"))
    node.kill_agent()
    eventually(lambda: is_stopped(pid))
    shutil.rmtree(node.directory)
    eventually(lambda: not is_running(pid))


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
