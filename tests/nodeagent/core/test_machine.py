from signal import SIGKILL, SIGTERM

import pytest
from msgspec.structs import replace

from nodeagent.core import effects, events, machine
from nodeagent.core.state import AgentState
from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Launch, Permit, Share, Usage, User

ID = AttemptId(1, 1, 1)
PERMIT = Permit(ID, User("alice", 1000, 1000), (Share("node1", (0,)),), rerunnable=True)
WELCOME = messages.Welcome(60, "master", (), (), b"", None)
KILLED = Ending(signal=SIGKILL)


class Agent:
    def __init__(self, uid=0, is_master=False):
        hello = messages.Hello("epoch", "1", uid, "/agent", messages.Machine(1, 1, 1, "x"), ())
        self.state, self.now = AgentState("node1", hello, is_master), 1000.0
        self.feed(events.Connected(), WELCOME)

    def feed(self, *inputs, after=0):
        """The effects, with each Send replaced by its message."""
        self.now += after
        found = [out for event in inputs for out in machine.handle(self.state, event, self.now)]
        return [out.message if isinstance(out, effects.SendToSpooler) else out for out in found]


def run(step=0, sweeps=True, **launch):
    return messages.Run(PERMIT, step, Launch(b"p", (), (), b"/", b"/scratch", **launch), sweeps)


def only(kind, found):
    return [each for each in found if isinstance(each, kind)]


def ending_after_kill(agent):
    found = agent.feed(events.ProgramEnded(ID, 0, KILLED), events.Emptied(ID))
    return only(messages.StepEnded, found)[0].ending


@pytest.fixture
def agent():
    return Agent()


def test_result_waits_until_nothing_is_left_and_repeats_until_forgotten(agent):
    agent.feed(run())
    assert not only(messages.StepEnded, agent.feed(events.ProgramEnded(ID, 0, Ending())))
    [result] = only(messages.StepEnded, agent.feed(events.Emptied(ID)))
    assert result in agent.feed(events.AgentTick(), after=10)
    found = agent.feed(messages.Forget(ID), events.Emptied(ID))
    assert effects.Release(ID, {b"/scratch": PERMIT.owner}) in found
    assert result not in agent.feed(events.AgentTick(), after=10)


def test_run_that_its_forget_overtook_never_starts(agent):
    assert not only(effects.Start, agent.feed(messages.Forget(ID), run()))


def test_messages_about_an_earlier_step_spare_the_current_one(agent):
    agent.feed(run(1))
    late = (run(0), messages.Signal(ID, 0, SIGKILL), messages.Sweep(ID, 0))
    assert agent.feed(*late) == [messages.Swept(ID, 0)]
    assert agent.feed(messages.Signal(ID, 1, SIGTERM)) == [effects.Deliver(ID, SIGTERM)]


def test_next_step_starts_only_when_the_last_is_dead(agent):
    agent.feed(run(0))
    assert agent.feed(run(1)) == [effects.Kill(ID)]
    found = agent.feed(events.ProgramEnded(ID, 0, KILLED), events.Emptied(ID))
    assert only(effects.Start, found) == [effects.Start(run(1))]


def test_sweep_adds_up_the_keepers_and_its_repeat_kills_nothing(agent):
    keeper = (events.KeeperStarted(PERMIT), events.KeeperEnded(ID, Usage(1, 2, 30)))
    found = agent.feed(*keeper, *keeper, messages.Sweep(ID, 0), events.Emptied(ID))
    assert found[-1] == messages.Swept(ID, 0, Usage(2, 4, 30))
    assert agent.feed(messages.Sweep(ID, 0)) == found[-1:]


def test_agent_that_is_not_root_refuses_other_users():
    found = Agent(uid=1001).feed(run())
    assert not only(effects.Start, found)
    assert only(messages.StepEnded, found)[0].ending.fault is Fault.HOST


def test_attached_step_whose_client_never_comes_is_detached(agent):
    agent.feed(run(attached=True))
    assert effects.Kill(ID) not in agent.feed(events.AgentTick(), after=29)
    assert effects.Kill(ID) in agent.feed(events.AgentTick(), after=2)
    assert ending_after_kill(agent).fault is Fault.DETACHED


def test_hub_alone_keeps_the_lease(agent):
    agent.feed(run(), events.Disconnected())
    for _ in range(10):
        assert effects.Kill(ID) not in agent.feed(events.AgentTick(agent.now + 49), after=50)
    assert effects.Kill(ID) in agent.feed(events.AgentTick(agent.now - 1), after=60)
    assert ending_after_kill(agent).fault is Fault.LOST


def test_step_that_cannot_run_again_outlasts_the_lease_and_keeps_its_time(agent):
    agent.feed(replace(run(timeout=100), permit=replace(PERMIT, rerunnable=False)))
    assert effects.Kill(ID) not in agent.feed(events.AgentTick(), after=1000)
    assert only(effects.ExtendLease, agent.feed(WELCOME))
    assert effects.Kill(ID) not in agent.feed(events.AgentTick(), after=39)
    assert effects.Kill(ID) in agent.feed(events.AgentTick(), after=5)


def test_pilot_keeps_no_step_past_its_lease(agent):
    agent.state.is_pilot = True
    agent.feed(replace(run(), permit=replace(PERMIT, rerunnable=False)))
    assert effects.Kill(ID) in agent.feed(events.AgentTick(), after=61)


def test_masters_agent_has_no_lease():
    agent = Agent(is_master=True)
    assert effects.Kill(ID) not in agent.feed(run()) + agent.feed(events.AgentTick(), after=9999)


def test_run_that_outwaited_the_lease_starts_only_when_sent_again(agent):
    assert not only(effects.Start, agent.feed(run(), after=61))
    assert only(messages.Hello, agent.feed(events.AgentTick()))[0].holdings == ()
    assert only(effects.Start, agent.feed(WELCOME, run()))


def test_program_that_beat_the_kill_keeps_its_own_ending(agent):
    agent.feed(run())
    agent.feed(events.AgentTick(), after=61)
    found = agent.feed(events.ProgramEnded(ID, 0, Ending()), events.Emptied(ID))
    assert only(messages.StepEnded, found)[0].ending == Ending()
