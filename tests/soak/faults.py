"""The soak's faults. Each host has one at a time, and up to half of the nodes have one at once."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.cluster import eventually

LEASE = 5
OUTAGES = (0.3, 1, 2, 3, LEASE + 1, LEASE + 4)  # Within the lease, just past it, and long past it.
MASTER_SHARE = 0.45  # Of the faults, while its daemons may be killed.


class Faults:
    def __init__(self, testbed, seed):
        self.counts = Counter()
        self._testbed, self._rng = testbed, random.Random(seed)
        self._pool = ThreadPoolExecutor(len(testbed.nodes) + 1)
        self._under_way = {}

    def strike(self, spare_daemons):
        """`spare_daemons` lets the master's and the first node's live, so that a leak can show."""
        rng, nodes = self._rng, self._testbed.nodes
        if not spare_daemons and rng.random() < MASTER_SHARE:
            host, fault = "master", rng.choice([*[self.spooler_kill] * 3, self.master_agent_kill])
            eventually(lambda: self._is_free(host))
        else:
            eventually(lambda: 2 * sum(map(self._is_free, nodes)) > len(nodes))
            host = rng.choice(list(filter(self._is_free, nodes)))
            harsh = [] if spare_daemons and host == nodes[0] else [self.agent_kill, self.power_loss]
            fault = rng.choice([self.cable_cut, self.cable_cut, *harsh])
        self.counts[fault.__name__.replace("_", " ")] += 1
        self._under_way[host] = self._pool.submit(fault, host, rng.choice(OUTAGES))

    def cease(self):
        for fault in self._under_way.values():
            fault.result()

    def _is_free(self, host):
        fault = self._under_way.get(host)
        return fault is None or (fault.done() and fault.result() is None)

    def spooler_kill(self, host, seconds):
        self._testbed.kill("spooler")
        self._testbed.up()

    def master_agent_kill(self, host, seconds):
        self._testbed.kill("agent")
        self._testbed.up()

    def agent_kill(self, node, seconds):
        self._testbed.kill(node)
        time.sleep(seconds)
        self._testbed.start_agent(node)

    def cable_cut(self, node, seconds):
        self._testbed.switch("unplug", node)
        time.sleep(seconds)
        self._testbed.switch("plug", node)

    def power_loss(self, node, seconds):
        self._testbed.switch("power-off", node)
        time.sleep(seconds)
        self._testbed.switch("power-on", node)
