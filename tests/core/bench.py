"""The core by itself, with the test in the place of the agents and the clock."""

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId, Ending, User
from spooler.core import effects
from spooler.model import events
from spooler.model.job import JobSpec
from spooler.model.node import Node
from spooler.model.site import ParallelEnvironment, Queue, Site
from tests.simulation.spooler import Spooler

ALICE = User("alice", 1001, 1001)
LEASE = 60
SCRIPTED = ParallelEnvironment("mpi", start="/start", stop="/stop")


class Bench:
    def __init__(self, nodes=("n1", "n2"), slots=1, **queue):
        queues = {"all.q": Queue("all.q", environments=("mpi",), **queue)}
        self.now, self.acts, self.silent = 10_000.0, [], set()
        self.spooler = Spooler(Site("master", queues, {"mpi": SCRIPTED}, lease=LEASE), self.now)
        self.slots = {"master": 0} | dict.fromkeys(nodes, slots)
        for number, name in enumerate(self.slots, -1):
            self.apply(events.Invite(Node(name, number, "", "", b"ticket")))
            self.hello(name)

    @property
    def state(self):
        return self.spooler.state

    def apply(self, event):
        """Returns what the spooler does in answer."""
        self.spooler.apply(event, self.now)
        acts = self.spooler.settle(self.now)
        self.acts += acts
        return acts

    def hear(self, node, message):
        return self.apply(events.Heard(node, message))

    def hello(self, node, *holdings, epoch="first"):
        machine = messages.Machine(self.slots[node], 4, 8 << 30, "x86_64")
        held = tuple(messages.Holding(*each) for each in holdings)
        self.silent.discard(node)
        return self.hear(node, messages.Hello(epoch, "1", 0, "/", machine, held))

    def wait(self, seconds, linked=()):
        """`linked` are nodes that the hub hears meanwhile."""
        for _ in range(seconds):
            self.now += 1
            for node in self.slots.keys() - self.silent:
                self.hear(node, messages.Heartbeat(0, silences=dict.fromkeys(linked, 0)))

    def lose(self, node):
        self.silent.add(node)
        self.wait(LEASE + 13)

    def submit(self, name="job", parent=0, **spec):
        histories = self.spooler.dependency_histories(
            each.job for each in spec.get("dependencies", ())
        )
        spec = JobSpec(name, "native", **spec)
        self.apply(events.Submit(ALICE, "users", spec, parent=parent, histories=histories))
        return self.state.last_job

    def running(self, job, task=0):
        return self.state.running.get(job, {}).get(task)

    def end_step(self, job, status=0, task=0, moved=0, **ending):
        attempt = self.running(job, task)
        ending = Ending(status, **ending)
        report = messages.StepEnded(attempt.id, attempt.step, ending, peak_programs=moved)
        return self.hear(attempt.current.host, report)

    def sweep(self, job):
        attempt = self.running(job)
        for node in sorted(attempt.sweeping):
            self.hear(node, messages.Swept(attempt.id, attempt.step))

    def outcomes(self, job):
        return [
            (each.failure, each.disposition) for each in self.spooler.records if each.job == job
        ]


def first(job):
    return AttemptId(job, 0, 1)


def sent(acts, kind):
    sends = (act for act in acts if isinstance(act, effects.Send))
    return [(send.node, send.message) for send in sends if isinstance(send.message, kind)]
