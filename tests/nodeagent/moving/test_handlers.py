"""The handlers alone, one host at a time. tests/simulation/ joins them under random faults."""

import pytest
from msgspec.structs import replace

from nodeagent.moving import events, machine, messages
from nodeagent.moving.events import HUB, ConnectKeeper, FailJob, Tell, TellGhost, TellKeeper, Wake
from nodeagent.moving.messages import Ask, Obstacle, Prognosis, ProgramId
from nodeagent.moving.state import ProgramState
from nodeagent.protocol.attempt import AttemptId, Permit, Share, User

LEASE, BOOTED_FOR = 60, 1000
ATTEMPT = AttemptId(1, 0, 1)
PERMIT = Permit(ATTEMPT, User("alice", 1001, 1001), (Share("n1", (0, 1)), Share("n2", (0,))))


class Agent:
    def __init__(self, host="master", permit=PERMIT):
        self.now, self.programs = BOOTED_FOR, 0
        self.state = machine.new_state(host, host == "master", LEASE, self.now)
        for far in ("n1", "n2", "n3") if self.state.is_hub else (HUB,):
            self.handle(events.Linked(far))
        self.handle(events.Admitted(permit))

    def handle(self, event, after=0):
        """Gives the effects, with each message in place of the effect that sends it."""
        self.now += after
        effects = machine.handle(self.state, event, self.now)
        return [e.message if isinstance(e, Tell | TellGhost | TellKeeper) else e for e in effects]

    def hear(self, message, host=HUB, after=0):
        return self.handle(events.Received(host, message), after)

    def ask(self, uid=1001, command=b"heavy", **facts):
        self.programs += 1
        self.program = ProgramId(self.state.host, ATTEMPT, f"{self.programs:016x}")
        ask = Ask(str(ATTEMPT), self.program.ghost, command, **facts)
        return self.handle(events.GhostAsked(self.program, uid, ask))

    def place(self, **facts):
        return the(messages.RunThere, self.ask(**facts)).node

    def ghost_says(self, message):
        return self.handle(events.GhostSaid(self.program, message))

    def start(self):
        """Returns the ghost's end of the data connection."""
        end = the(events.JoinEnds, self.ask()).connection
        self.ghost_says(messages.Started())
        return end

    def wake(self, after):
        return self.handle(events.Woken(self.program), after)


def the(kind, effects):
    (found,) = (effect for effect in effects if isinstance(effect, kind))
    return found


def kinds(effects):
    return {type(effect) for effect in effects}


def test_programs_fill_the_slots_and_take_one_that_was_freed():
    hub = Agent()
    assert sorted(hub.place() for _ in range(3)) == ["n1", "n1", "n2"]
    node = hub.state.programs[hub.program].node
    hub.handle(events.GhostLeft(hub.program))
    assert hub.place() == node


def test_two_ends_of_a_pipe_share_a_node():
    hub = Agent()
    assert hub.place(writes=7) == hub.place(reads=7) == "n1"


@pytest.mark.parametrize("doubt", [events.Unlinked("n1"), events.Pinged(frozenset({"n1"}))])
def test_programs_avoid_a_node_that_is_unlinked_or_quiet(doubt):
    hub = Agent()
    hub.handle(doubt)
    assert [hub.place() for _ in range(3)] == ["n2"] * 3


def test_program_runs_in_place_on_the_masters_own_slot():
    hub = Agent(permit=replace(PERMIT, shares=(Share("master", (0,)),)))
    assert events.RunInPlace in kinds(hub.ask())


def test_grant_serves_only_its_owner_and_its_nodes():
    hub = Agent()
    assert b"is not yours" in the(messages.Fail, hub.ask(uid=1002)).line
    assert b"n3 is not in the grant" in the(messages.Fail, hub.ask(node="n3", by_hand=True)).line


def test_refused_program_tries_a_node_with_a_view_once_and_then_stays():
    hub, refusal = Agent(), messages.Refused(Obstacle.NODE, b"no such file")
    hub.hear(messages.Abilities(has_view=False), "n1")
    assert hub.place() == "n1"
    assert the(messages.RunThere, hub.ghost_says(refusal)).node == "n2"
    assert the(messages.Stay, hub.ghost_says(refusal)).line == b"no such file"


def test_broken_connection_is_made_anew_and_starts_nothing():
    hub = Agent()
    end = hub.start()
    assert kinds(hub.handle(events.ConnectionBroke(hub.program, end))) == {Wake}
    assert not the(messages.Connect, hub.wake(after=0.1)).may_start


def test_program_out_of_reach_is_lost_only_after_its_keeper_has_given_up():
    hub = Agent()
    connect = the(messages.Connect, hub.ask())
    hub.handle(events.Unlinked("n1"))
    hub.handle(events.ConnectionBroke(hub.program, connect.connection - 1))
    assert kinds(hub.wake(after=connect.patience + 6)) == {Wake}
    effects = hub.wake(after=3)
    assert the(FailJob, effects).line.startswith("heavy was lost: lost contact with n1")
    assert messages.Die in kinds(effects)


def test_program_that_may_have_begun_outlasts_a_hub_that_does_not_know_its_job():
    hub, node = Agent(), Agent("n2")
    hub.handle(events.Forgotten(ATTEMPT))
    question = the(messages.Place, node.ask(node="n1"))
    answer = the(messages.NotNow, hub.hear(question, "n2"))
    assert kinds(node.hear(answer, after=LEASE)) == {Wake}


@pytest.mark.parametrize(
    ("prognosis", "rerunnable", "after", "expected"),
    [
        (Prognosis.HOPELESS, False, 0, {FailJob, messages.Die, messages.GhostGone}),
        (Prognosis.HOPELESS, True, 0, {FailJob, Wake}),
        (Prognosis.PASSING, False, LEASE, {Wake}),
        (Prognosis.PASSING, False, 2 * LEASE, {FailJob, messages.Die, messages.GhostGone}),
        (Prognosis.SWEPT, False, 9 * LEASE, {Wake}),
    ],
)
def test_what_a_missing_keeper_means(prognosis, rerunnable, after, expected):
    hub = Agent(permit=replace(PERMIT, rerunnable=rerunnable))
    end = hub.start()
    report = messages.NoKeeper(hub.program, "n1", end, "gone", prognosis)
    assert kinds(hub.hear(report, "n1", after)) == expected


def test_lost_server_of_a_view_does_not_fail_the_job():
    hub = Agent()
    end = the(events.JoinEnds, hub.ask(node="n1", by_hand=True, service=True)).connection
    effects = hub.hear(messages.NoKeeper(hub.program, "n1", end, "gone", Prognosis.HOPELESS), "n1")
    assert kinds(effects) == {messages.Die, messages.GhostGone}


def test_child_stays_with_its_parent_while_the_master_is_out_of_reach():
    node = Agent("n1")
    node.handle(events.Unlinked(HUB))
    assert messages.Stay in kinds(node.ask(descendant=True))


def test_loss_on_a_node_fails_the_job_on_the_master_too_once_they_are_linked():
    hub, node = Agent(), Agent("n1")
    node.ask(descendant=True, node="n2", started=True)
    node.handle(events.Unlinked(HUB))
    assert FailJob in kinds(node.wake(after=2 * LEASE))
    loss = the(messages.Lost, node.handle(events.Linked(HUB)))
    assert kinds(hub.hear(loss, "n1")) == {FailJob}
    stranger = replace(loss, program=replace(loss.program, origin="n3"))
    assert hub.hear(loss, "n2") == hub.hear(stranger, "n3") == []


def test_program_in_place_is_counted_again_on_a_new_link():
    hub, node = Agent(), Agent("n2")
    question = the(messages.Place, node.ask(descendant=True))
    node.hear(the(messages.Placed, hub.hear(question, "n2")))
    for event in (events.Unlinked, events.Linked):
        hub.handle(event("n2"))
        told = node.handle(event(HUB))
    hub.hear(the(messages.HoldSlot, told), "n2")
    assert [hub.place(), hub.place()] == ["n1", "n1"]


@pytest.fixture
def connect():
    return the(messages.Connect, Agent().ask())


def test_node_starts_a_program_once(connect):
    node, restarted = Agent("n1"), Agent("n1")
    assert [the(ConnectKeeper, node.hear(connect)).starts for _ in range(2)] == [True, False]
    restarted.handle(events.KeeperFound(connect.program))
    assert not the(ConnectKeeper, restarted.hear(connect)).starts


def test_node_does_not_start_what_was_placed_before_it_booted():
    hub = Agent()
    end = the(events.JoinEnds, hub.ask()).connection
    hub.handle(events.ConnectionBroke(hub.program, end))
    connect, rebooted = the(messages.Connect, hub.wake(after=30)), Agent("n1")
    rebooted.now = 20
    assert not the(ConnectKeeper, rebooted.hear(connect)).starts
    assert the(ConnectKeeper, Agent("n1").hear(connect)).starts


def test_node_ends_a_program_after_a_lease_with_no_word_of_its_ghost(connect):
    node, program = Agent("n1"), connect.program
    node.hear(connect)
    node.handle(events.ConnectionBroke(program, connect.connection))
    assert node.hear(messages.GhostAlive(program, "n1"), after=30) == [messages.KeepAlive()]
    assert node.handle(events.Pinged(), after=LEASE - 1) == [messages.Probe(program, "n1")]
    assert messages.Dismiss(whole=True) in node.handle(events.Pinged(), after=1)
    assert the(messages.NoKeeper, node.hear(connect)).prognosis is Prognosis.HOPELESS


def test_keeper_that_a_sweep_has_killed_is_no_loss(connect):
    node = Agent("n1")
    node.hear(connect)
    node.handle(events.SweepBegan(ATTEMPT))
    effects = node.handle(events.KeeperFailed(connect, "gone", Prognosis.HOPELESS))
    assert the(messages.NoKeeper, effects).prognosis is Prognosis.SWEPT


def test_node_hears_of_a_dead_keeper_on_the_master_before_its_connection_ends():
    node, hub = (
        Agent("n1"),
        Agent(permit=replace(PERMIT, shares=(Share("master", (0,)), PERMIT.shares[0]))),
    )
    place = the(messages.Place, node.ask(node="master", by_hand=True))
    connect = the(ConnectKeeper, hub.hear(place, "n1")).connect
    effects = hub.handle(events.KeeperFailed(connect, "gone", Prognosis.HOPELESS))
    assert [type(effect) for effect in effects] == [messages.NoKeeper, events.CloseConnection]


def test_a_views_server_outlasts_the_masters_absence():
    facts = {"node": "master", "by_hand": True, "service": True}
    assert the(ConnectKeeper, Agent().ask(**facts)).connect.patience < 2 * LEASE
    facts["command"] = b"view_server"
    assert the(ConnectKeeper, Agent().ask(**facts)).connect.patience > 1000 * LEASE
    node = Agent("n1")
    node.ask(**facts)
    placed = node.hear(messages.Placed(node.program, "master", 0, connection=2))
    assert the(messages.RunThere, placed).patience > 1000 * LEASE
    node.handle(events.Unlinked(HUB))
    node.wake(after=1000 * LEASE)
    assert node.state.programs[node.program].state is not ProgramState.LOST
