"""A master and three nodes in make-believe time: a spell of work and faults, and then calm."""

import random
from contextlib import suppress

from msgspec.structs import replace

from nodeagent.core import events as agent_events
from nodeagent.moving.events import HUB
from nodeagent.protocol import messages
from nodeagent.protocol.attempt import Hooking, Launch
from spooler.core import effects, steps
from spooler.model import events
from spooler.model.attempt import Stage
from spooler.model.job import Placement
from spooler.model.node import Node
from spooler.model.policy import Policy, PreemptReason
from spooler.model.refusal import Refusal
from spooler.model.site import NodeScripts, ParallelEnvironment, Queue, Site
from tests.simulation import users
from tests.simulation.host import Host
from tests.simulation.invariants import Invariants
from tests.simulation.link import SILENCE_SECONDS, Connection
from tests.simulation.relay import link_up
from tests.simulation.spooler import Killed, Spooler

LEASE = 12
STORM_SECONDS, CALM_SECONDS = 120, 3000
OUTAGES = (0.5, 2, 6, LEASE - 1, LEASE + 1, LEASE + 3, 2 * LEASE)
REQUESTS = {users.submit: 0.13, users.meddle: 0.08, users.look_at_children: 0.02}
REQUESTS |= {users.administer: 0.01, users.submit_elastic: 0.01}
ELASTIC_REQUESTS = {users.submit_elastic: 0.03, users.submit_pipeline: 0.01, users.meddle: 0.01}
PIPELINE_REQUESTS = {users.submit_pipeline: 0.05, users.meddle: 0.01}


class World:
    def __init__(self, seed, verbose=False):
        self.rng, self.verbose = random.Random(seed), verbose
        self.now, self.stormy = 1000.0, False
        preempt = frozenset(self.rng.choice([(), [PreemptReason.PRIORITY]]))
        self.site = Site(
            "master",
            queues={
                "growing": Queue("growing", order=1, elastic=True),
                "plain": Queue("plain", environments=("mpi",), notify_time=2),
                "scripted": Queue("scripted", environments=("mpi",), prolog="/p", epilog="/e"),
            },
            environments={
                "mpi": ParallelEnvironment("mpi", start="/a", stop="/o", allocation="$round_robin")
            },
            policy=Policy({"licence": 2}, preempt=preempt, grace=2),
            lease=LEASE,
            node_scripts=NodeScripts("/p", "/e", "/h", 7) if seed % 4 == 0 else NodeScripts(),
            master_scripts=self.rng.choice([2, 4000]),
        )
        self.requests = self.rng.choice([REQUESTS, REQUESTS, PIPELINE_REQUESTS, ELASTIC_REQUESTS])
        # Without faults, every start of a program is held to its grant.
        self.has_faults = self.requests is not ELASTIC_REQUESTS or self.rng.random() < 0.7
        self.invariants = Invariants(self)
        self.spooler, self.spooler_returns = Spooler(self.site, self.now), 0
        slots = {"master": self.rng.choice([0, 0, 2]), "n1": 4, "n2": 4, "n3": 2}
        self.hosts = {name: Host(self, name, count) for name, count in slots.items()}
        self.master = self.struck = self.hosts["master"]
        self.lent, self.cancelled, self.reached = set(), {}, set()
        for number, name in enumerate(slots, -1):
            self.spooler.apply(events.Invite(Node(name, number, "", "", b"ticket")), self.now)
        self.spooler.settle(self.now)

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
        for _ in range(10):  # A node asks after a keeper's ghost only once in a ping.
            self._step()
        self.invariants.at_rest()

    def _is_quiet(self):
        if any(host.migration and host.migration.state.dying for host in self.hosts.values()):
            return False
        idle = (host.state and not host.state.attempts for host in self.hosts.values())
        return self.spooler.state and not self.spooler.state.jobs and all(idle)

    def mishap(self, chance):
        return self.stormy and self.rng.random() < chance

    def note(self, *words):
        if self.verbose:
            print(f"{self.now:.2f}", *words)

    def _step(self):
        has_ghosts = any(host.ghosts for host in self.hosts.values())
        seconds = self.rng.random() * (0.5 if self.stormy or has_ghosts else 1)
        self.now += seconds
        if self.has_faults and self.mishap(0.04):
            self._strike()
        if self.mishap(0.03):
            self._strike_program()
        if not self.spooler.state and self.now >= self.spooler_returns:
            self.note("the spooler returns")
            self.spooler.restart(self.now)
        for host in self.hosts.values():
            self._advance(host)
        for request, chance in self.requests.items():
            if self.spooler.state and self.mishap(chance):
                self._apply(request(self))
        if self.spooler.state:
            self._settle()
        self.invariants.after_step(seconds)

    def _strike(self):
        """One fault often follows another on the same host."""
        host = self.struck = self.rng.choice([*self.hosts.values(), self.struck, self.struck])
        until = self._outage_end()
        faults = ["spooler", "agent", "power", "connection"]
        faults += [] if host.is_master else ["cable", "cable", "port", "link", "link"]
        fault = self.rng.choice(faults)
        self.note("FAULT", fault, host.name, f"until {until:.2f}")
        if fault == "spooler" or (fault == "power" and host.is_master):
            self._kill_spooler(until)
        match fault:
            case "agent":
                self.kill_agent(host)
            case "power":
                self.invariants.programs.harm_all_on(host)
                host.lose_power()
                host.agent_returns = host.power_returns = until
            case "connection":
                self._disconnect(host)
                if host.link:
                    self.rng.choice(host.link).drop()
            case "cable":
                host.cut_until = until
            case "port":
                host.port_blocked_until = until + LEASE
            case "link":
                host.link_cut_until = until + self.rng.choice([0, 3 * LEASE])

    def _strike_program(self):
        hosts = self.hosts.values()
        ghosts = [ghost for host in hosts for ghost in host.ghosts]
        keepers = [each for host in hosts for each in host.processes if each.step is None]
        fault = self.rng.choice(["stop", "stop", "kill ghost", "kill keeper"])
        if fault == "kill keeper" and keepers:
            keeper = self.rng.choice(keepers)
            self.note("FAULT", fault, keeper.program)
            self.invariants.programs.harmed.add(keeper.permit.id)
            keeper.end()
        elif ghosts:
            ghost = self.rng.choice(ghosts)
            self.note("FAULT", fault, ghost.id)
            if fault == "stop":
                ghost.stopped_until = self._outage_end()
            else:
                ghost.exit()

    def _outage_end(self):
        return self.now + self.rng.choice(OUTAGES)

    def kill_agent(self, host):
        host.lose_agent()
        host.agent_returns = self._outage_end()
        self.note("FAULT the agent dies on", host.name, f"until {host.agent_returns:.2f}")

    def _kill_spooler(self, until):
        self.note("FAULT the spooler dies")
        self.spooler.kill()
        self.spooler_returns, self.cancelled = until, {}
        for host in self.hosts.values():
            self._disconnect(host)

    def _disconnect(self, host):
        if host.connection:
            host.connection = None
            host.handle(agent_events.Disconnected())

    def _keep_linked(self, node):
        """Carries the frames of the node's link, and dials again as relay/uplink.py does."""
        for end in node.link:
            end.carry()
        ours, hubs = node.migration, self.master.migration
        if not (ours and hubs and node.state.settings.welcome) or ours.router.links:
            return
        tickets = self.master.state.settings.tickets
        if tickets and node.name in tickets.tickets:
            if older := hubs.router.links.get(node.name):
                older.drop()
            node.link = link_up(self, node)
            hubs.router.add_link(node.name, node.link[1])
            ours.router.add_link(HUB, node.link[0])

    def _advance(self, host):
        if not host.state and self.now >= host.agent_returns:
            host.start_agent()
        host.advance()
        if not (host.is_master or host.link_is_cut):
            self._keep_linked(host)
        if self.now < max(host.cut_until, host.port_blocked_until):
            if host.connection and self.now > host.connection.last_carried + SILENCE_SECONDS:
                self._disconnect(host)
            return
        if host.state and self.spooler.state and not host.connection:
            host.connection = Connection(self)
            host.handle(agent_events.Connected())
        while host.connection and (message := host.connection.to_agent.take()):
            self.note(host.name, "gets", message)
            (host.run_script if isinstance(message, messages.RunScript) else host.handle)(message)
        while host.connection and (message := host.connection.to_spooler.take()):
            if host.is_master and isinstance(message, messages.Heartbeat):
                silences = {name: self.now - then for name, then in host.migration.heard.items()}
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
        if not self.spooler.is_due(self.now):
            return
        try:
            acts = self.spooler.settle(self.now, dies=self.mishap(0.003))
        except Killed:
            self._kill_spooler(self._outage_end())
            return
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
