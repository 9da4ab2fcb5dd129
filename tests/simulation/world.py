"""A master and three nodes in make-believe time: a spell of work and faults, and then calm."""

import random
from contextlib import suppress

from msgspec.structs import replace

from nodeagent.core import events as agent_events
from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Hooking, Launch
from spooler.core import effects, steps
from spooler.model import events
from spooler.model.attempt import Stage
from spooler.model.job import Placement
from spooler.model.node import Node
from spooler.model.policy import Ground, Policy
from spooler.model.refusal import Refusal
from spooler.model.site import ParallelEnvironment, Queue, Site
from tests.simulation import users
from tests.simulation.host import Host
from tests.simulation.invariants import Invariants
from tests.simulation.link import SILENCE_SECONDS, Connection
from tests.simulation.spooler import Spooler

LEASE = 12
STORM_SECONDS, CALM_SECONDS = 120, 3000
OUTAGES = (0.5, 2, 6, LEASE - 1, LEASE + 1, LEASE + 3, 2 * LEASE)
REQUESTS = {users.submit: 0.13, users.meddle: 0.08, users.look_at_children: 0.02}
REQUESTS |= {users.administer: 0.01}


class World:
    def __init__(self, seed, verbose=False):
        self.rng, self.verbose = random.Random(seed), verbose
        self.now, self.stormy = 1000.0, False
        preempt = frozenset(self.rng.choice([(), [Ground.PRIORITY]]))
        self.site = Site(
            "master",
            queues={
                "plain": Queue("plain", environments=("mpi",), notify_time=2),
                "scripted": Queue("scripted", environments=("mpi",), prolog="/p", epilog="/e"),
            },
            environments={
                "mpi": ParallelEnvironment("mpi", start="/a", stop="/o", allocation="$round_robin")
            },
            policy=Policy({"licence": 2}, preempt=preempt, grace=2),
            lease=LEASE,
        )
        self.invariants = Invariants(self)
        self.spooler, self.spooler_returns = Spooler(self.site, self.now), 0
        slots = {"master": self.rng.choice([0, 0, 2]), "n1": 4, "n2": 4, "n3": 2}
        self.hosts = {name: Host(self, name, count) for name, count in slots.items()}
        self.master = self.hosts["master"]
        self.lent, self.cancelled, self.hub_heard = set(), {}, {}
        for number, name in enumerate(slots, -1):
            self.spooler.apply(events.Invite(Node(name, number, "", "", b"ticket")), self.now)
        self.spooler.commit()

    def run(self):
        self.stormy, until = True, self.now + STORM_SECONDS
        while self.now < until:
            self._step()
        self.stormy, until = False, self.now + CALM_SECONDS
        while self.now < until and not self._is_quiet():
            if self.spooler.state:
                for event in users.tidy_up(self.spooler.state):
                    self._apply(event)
            for _ in range(20):
                self._step()
        self.invariants.at_rest()

    def _is_quiet(self):
        idle = (host.state and not host.state.attempts for host in self.hosts.values())
        return self.spooler.state and not self.spooler.state.jobs and all(idle)

    def mishap(self, chance):
        return self.stormy and self.rng.random() < chance

    def note(self, *words):
        if self.verbose:
            print(f"{self.now:.2f}", *words)

    def _step(self):
        self.now += self.rng.random() * (0.5 if self.stormy else 1)
        if self.mishap(0.04):
            self._strike()
        if not self.spooler.state and self.now >= self.spooler_returns:
            self.note("the spooler returns")
            self.spooler.restart(self.now)
        for host in self.hosts.values():
            self._advance(host)
        for request, chance in REQUESTS.items():
            if self.spooler.state and self.mishap(chance):
                self._apply(request(self))
        if self.spooler.state:
            self._settle()

    def _strike(self):
        host, until = self.rng.choice(list(self.hosts.values())), self._outage_end()
        faults = ["spooler", "agent", "power", "connection"]
        fault = self.rng.choice(faults + ([] if host.is_master else ["cable", "cable", "port"]))
        self.note("FAULT", fault, host.name, f"until {until:.2f}")
        if fault == "spooler" or (fault == "power" and host.is_master):
            self._kill_spooler(until)
        match fault:
            case "agent":
                self.kill_agent(host)
            case "power":
                host.lose_power()
                host.agent_returns = until
            case "connection":
                self._disconnect(host)
            case "cable":
                host.cut_until = until
            case "port":
                host.port_blocked_until = until + LEASE

    def _outage_end(self):
        return self.now + self.rng.choice(OUTAGES)

    def kill_agent(self, host):
        host.lose_agent()
        host.agent_returns = self._outage_end()
        self.note("FAULT the agent dies on", host.name, f"until {host.agent_returns:.2f}")

    def _kill_spooler(self, until):
        self.note("FAULT the spooler dies")
        self.spooler.crash()
        self.spooler_returns, self.cancelled = until, {}
        for host in self.hosts.values():
            self._disconnect(host)

    def _disconnect(self, host):
        if host.connection:
            host.connection = None
            host.handle(agent_events.Disconnected())

    def is_linked(self, host):
        """Whether the master's agent and this host's can exchange streams."""
        if not (host.state and self.master.state) or self.now < host.cut_until:
            return False
        tickets = self.master.state.settings.tickets
        return bool(tickets and host.name in tickets.tickets and host.state.settings.welcome)

    def _advance(self, host):
        if not host.state and self.now >= host.agent_returns:
            host.start_agent()
        if self.is_linked(host):
            host.hub_heard = self.hub_heard[host.name] = self.now
        host.advance()
        if self.now < max(host.cut_until, host.port_blocked_until):
            if host.connection and self.now > host.connection.last_carried + SILENCE_SECONDS:
                self._disconnect(host)
            return
        if host.state and self.spooler.state and not host.connection:
            host.connection = Connection(self)
            host.handle(agent_events.Connected())
        while host.connection and (message := host.connection.to_agent.take()):
            self.note(host.name, "gets", message)
            host.handle(message)
        while host.connection and (message := host.connection.to_spooler.take()):
            if host.is_master and isinstance(message, messages.Heartbeat):
                silences = {name: self.now - then for name, then in self.hub_heard.items()}
                message = replace(message, silences=silences)
            self._apply(events.Heard(host.name, message))
        if host.connection:
            host.connection.last_carried = self.now

    def _apply(self, event):
        self.note(event)
        state = self.spooler.state
        if isinstance(event, events.Cancel) and (job := state.jobs.get(event.job)):
            for attempt in state.attempts_of(job, event.tasks):
                self.cancelled[attempt.id[:2]] = attempt.id.number
        with suppress(Refusal):
            self.spooler.apply(event, self.now)
        self.lent |= state.lenders.keys()

    def _settle(self):
        if not self.spooler.uncommitted and self.now < self.spooler.state.next_alarm:
            return
        self.spooler.apply(events.Tick(), self.now)
        if self.mishap(0.003):
            self._kill_spooler(self._outage_end())
            return
        acts = self.spooler.commit()
        self.invariants.cancelled |= self.cancelled
        self.invariants.after_commit()
        for act in acts:
            if self.mishap(0.001):
                self._kill_spooler(self._outage_end())
                return
            self._act(act)

    def _act(self, act):
        state = self.spooler.state
        match act:
            case effects.Send(node, message):
                self._send(node, message)
            case effects.Greet(node):
                self._send(node, messages.Welcome(LEASE, "master", (), (), b"ticket", None))
            case effects.StartStep(which, step):
                attempt = state.attempt(which)
                if attempt and attempt.step == step and not attempt.sweeping:
                    self._send(attempt.current.host, _run(state, attempt))
            case effects.Log(text):
                self.note(text)

    def _send(self, node, message):
        if connection := self.hosts[node].connection:
            connection.to_agent.put(message)


def _run(state, attempt):
    stage, last = attempt.current.stage, attempt.step == len(attempt.steps) - 1
    moves = stage is Stage.JOB and attempt.placement is Placement.AUTO
    hooking = Hooking.MOVE if moves else Hooking.NONE
    launch = Launch(stage.encode(), (), (), b"/", b"", hooking=hooking)
    permit = steps.permit(state, attempt)
    return messages.Run(permit, attempt.step, launch, last or stage is Stage.JOB, last)
