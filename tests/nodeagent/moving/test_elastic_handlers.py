"""The hub's half of elastic jobs, with the test in the place of the spooler and the nodes."""

import pytest
from msgspec.structs import replace

from nodeagent.moving import borrowing, events, messages, mpi
from nodeagent.moving.events import TellSpooler
from nodeagent.moving.messages import Load, Loads, RunThere
from nodeagent.protocol.attempt import Elastic, Need, ProgramGrant, Share
from nodeagent.protocol.messages import Grants
from tests.nodeagent.moving.test_handlers import ATTEMPT, PERMIT, Agent, kinds, the

PLAIN, GB = Need(), 1 << 30


class Hub(Agent):
    def __init__(self, *nodes, **more):
        shares = (Share("n1", ()), Share("n2", ()))
        super().__init__(permit=replace(PERMIT, shares=shares, elastic=Elastic(4, PLAIN)))
        self.job, self.news = self.state.elastic[ATTEMPT], Grants(ATTEMPT, 0)
        self.grant(*nodes, **more)

    def grant(self, *nodes, need=PLAIN, **changes):
        """Adds a grant on each of the nodes, and drops those that have been returned."""
        kept = [each for each in self.news.grants if each.number not in self.job.returned]
        numbered = enumerate(nodes, self.job.seen + 1)
        new = [ProgramGrant(n, need, (Share(node, (*range(need.cpus),)),)) for n, node in numbered]
        self.news = replace(
            self.news, revision=self.news.revision + 1, grants=(*kept, *new), **changes
        )
        return self.handle(events.Granted(self.news))

    def start(self, **facts):
        assert RunThere in kinds(self.ask(**facts))
        return self.program

    def end(self, program, peak=0):
        effects = self.handle(events.GhostSaid(program, messages.Exited(peak)))
        return effects + self.handle(events.GhostLeft(program))

    def review(self, seconds):
        effects = []
        for _ in range(seconds):
            effects += self.handle(events.ReviewDue(ATTEMPT), after=1)
        return effects

    def measure(self, program, cores=1, memory=0, free=64 * GB, computes=False):
        loads = Loads((Load(program, cores, not cores, memory, computes),), free, 64 * GB)
        return self.hear(loads, self.job.running[program].node)


def demand(effects):
    return [each.message for each in effects if isinstance(each, TellSpooler)][-1]


def starts(effects):
    return sum(isinstance(each, RunThere) for each in effects)


def test_loop_of_programs_never_asks_the_spooler_and_its_slot_goes_back_within_a_second():
    hub = Hub("n1")
    effects = [each for _ in range(5) for each in hub.ask() + hub.end(hub.program)]
    assert starts(effects) == 5 and TellSpooler not in kinds(effects)
    assert demand(hub.review(1)).returned == (1,)


def test_recalled_slot_goes_back_though_programs_wait_and_a_late_message_does_not_revive_it():
    hub = Hub("n1")
    first = hub.start()
    hub.ask()
    hub.grant(recalled=("n1",))
    effects = hub.end(first)
    assert not starts(effects) and demand(effects).returned == (1,)
    assert not starts(hub.handle(events.Granted(hub.news)))


def test_slot_of_a_killed_ghost_is_free_only_when_its_node_says_so():
    hub = Hub("n1")
    first = hub.start()
    hub.ask()
    effects = hub.handle(events.GhostLeft(first))
    assert the(messages.GhostGone, effects).confirm and not starts(effects)
    assert starts(hub.hear(messages.KeeperGone(first, "n1"), "n1")) == 1


def test_one_writer_of_many_borrows_for_the_reader_of_their_pipe():
    hub = Hub("n1")
    hub.start(reads=7)
    assert not any(starts(hub.ask(writes=7)) for _ in range(3))
    assert starts(hub.grant(full=(PLAIN,))) == 1


def test_idle_programs_are_lent_one_cpu_at_a_time_and_a_busy_one_only_after_long():
    hub = Hub("n1")
    first = hub.start()
    for _ in range(3):
        hub.ask()
    hub.measure(first)
    assert not starts(hub.review(borrowing.SPIN_SECONDS - 1))
    assert starts(hub.review(2)) == 1
    assert not starts(hub.review(borrowing.SPIN_SECONDS))
    for program in list(hub.job.running):
        hub.measure(program, cores=0)
    assert starts(hub.review(20)) == 1


def test_long_programs_that_compute_borrow_one_cpu_and_none_once_their_length_is_known():
    hub = Hub("n1")
    first = hub.start(key=b"solve")
    for _ in range(5):
        hub.ask(key=b"solve")
    hub.measure(first, computes=True)
    assert starts(hub.review(900)) == 1
    for _ in range(2):
        program = next(iter(hub.job.running))
        hub.measure(program, computes=True)
        hub.end(program)
    (third,) = hub.job.running
    hub.measure(third, computes=True)
    assert not starts(hub.review(1700))
    assert starts(hub.review(200)) == 1  # It may be one that computes until another stops it.


def test_end_of_one_program_does_not_forgive_all_loans():
    hub = Hub("n1")
    first = hub.start()
    for _ in range(9):
        hub.ask()
    assert starts(hub.review(7 * borrowing.SPIN_SECONDS + 5)) == 3
    assert not starts(hub.end(first) + hub.review(4 * borrowing.SPIN_SECONDS - 1))


def test_stated_memory_is_asked_for_and_never_lent():
    hub = Hub("n1")
    hub.measure(hub.start(), cores=0)
    hub.ask(cpus=1, memory=GB)
    effects = hub.review(1000)
    assert not starts(effects) and demand(effects).wanted == ((Need(0, GB), 1),)
    assert starts(hub.grant("n2", need=Need(0, GB))) == 1


def test_measured_cores_take_their_nodes_slots_before_a_waiting_program_does():
    hub = Hub("n1", "n1")
    threaded, other = hub.start(), hub.start()
    hub.ask()
    assert (Need(nodes=("n1",)), 1) in demand(hub.measure(threaded, cores=2)).wanted
    assert not starts(hub.end(other))
    assert starts(hub.measure(threaded, cores=1)) == 1


def test_peak_keeps_a_program_off_a_node_with_less_free_but_not_for_ever():
    hub, learned = Hub("n1"), Need(1, 2 * GB, learned=True)
    first = hub.start(key=b"large")
    hub.measure(first, memory=2 * GB, free=GB)
    hub.end(first)
    asked = demand(hub.ask(key=b"large"))
    assert (asked.wanted, asked.cramped) == (((learned, 1),), ((learned, ("n1",)),))
    assert not starts(hub.grant("n1", need=learned))
    assert not demand(hub.review(40)).cramped
    assert demand(hub.review(600)).wanted == ((PLAIN, 1),)


def test_parent_lends_its_slot_to_each_of_its_children_in_turn():
    hub = Hub("master")
    hub.ask()
    children = []
    for _ in range(3):
        children.append(
            (events.RunInPlace in kinds(hub.ask(descendant=True, lender=9)), hub.program)
        )
    assert [began for began, _ in children] == [True, False, False]
    assert (
        the(events.RunInPlace, hub.handle(events.GhostLeft(children[0][1]))).program
        == children[1][1]
    )
    assert not hub.job.owed


def test_new_agent_keeps_old_grants_for_the_programs_that_run_on_them():
    hub = Hub("n1", "n2", earlier=2)
    assert not starts(hub.ask())
    hub.start(node="n2", started=True, grant=2)
    assert the(RunThere, hub.review(4)).node == "n1"


@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        ("-np 6 ./a -n 9", 6),
        ("--mca a b -x A=1 --np=3 ./a : -n 2 ./b", 5),
        ("./a -n 9", mpi.EVERY_SLOT),
        ("-np 2 -H node1 ./a", 0),
        ("--version", 0),
        ("", 0),
    ],
)
def test_launcher_is_counted_by_its_own_options(line, ranks):
    assert mpi.ranks_of(line.encode().split()) == ranks
