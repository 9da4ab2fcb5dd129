"""The hub calls a pid unknown only after it has asked every node that may have it."""

from nodeagent.moving import events
from nodeagent.moving.events import AnswerCaller
from nodeagent.moving.messages import Abilities, Signal
from tests.nodeagent.moving.test_handlers import ATTEMPT, LEASE, Agent, kinds, the

KILL = events.SignalAsked(7, ATTEMPT, 1001, 30000, 15)
UNKNOWN = AnswerCaller(7, found=False)
PING = events.Pinged(frozenset())


def hub_that_heard(**limits):
    hub = Agent()
    for node, limit in limits.items():
        hub.hear(Abilities(pid_limit=limit), node)
    return hub


def test_node_that_has_yet_to_tell_of_its_namespaces_is_asked():
    assert kinds(hub_that_heard(n1=32768).handle(KILL)) == {Signal}


def test_signal_waits_for_a_node_without_namespaces_to_link_again():
    hub = hub_that_heard(n1=32768, n2=0)
    hub.handle(events.Unlinked("n2"))
    assert not hub.handle(KILL)
    hub.handle(events.Linked("n2"))
    assert the(Signal, hub.handle(PING, after=1)).pid == 30000


def test_signal_waits_only_until_the_node_has_ended_its_programs():
    hub = hub_that_heard(n1=32768, n2=0)
    hub.handle(events.Unlinked("n2"))
    hub.handle(PING, after=3 * LEASE)
    assert hub.handle(KILL) == [UNKNOWN]


def test_unlinked_node_with_namespaces_holds_up_no_pid_but_its_own():
    hub = hub_that_heard(n1=32768, n2=32768)
    hub.handle(events.Unlinked("n2"))
    assert hub.handle(KILL) == [UNKNOWN]


def test_question_about_several_hosts_passes_the_asker_by_and_counts_the_others():
    hub = hub_that_heard(n1=0, n2=0)
    asked = the(Signal, hub.handle(events.SignalAsked(7, ATTEMPT, 1001, 30000, 0, hosts=2)))
    first = the(Signal, hub.handle(events.ProcessSignalled(asked, found=True)))
    assert first.hosts == 1
    assert hub.handle(events.ProcessSignalled(first, found=True)) == [AnswerCaller(7, found=True)]
