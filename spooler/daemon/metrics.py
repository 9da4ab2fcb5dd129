"""Serves Prometheus metrics, if the configuration has an address for them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spooler.daemon.engine import Engine
from spooler.model.refusal import Refusal

FRESH_SECONDS = 1  # Scrapes that come faster cost the spooler nothing more.
NODE_STATES = ("up", "drained", "down", "invited")


class Metrics(Collector):
    def __init__(self, engine: Engine, address: str) -> None:
        self._engine, self._loop = engine, asyncio.get_running_loop()
        self._families: list[Metric] = []
        self._stale_at = 0.0
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        host, _, port = address.rpartition(":")
        try:
            self._server, _ = start_http_server(int(port), host.strip("[]"), registry)
        except (OSError, OverflowError, UnicodeError) as error:
            raise Refusal(
                f"cannot serve metrics on {address}: {error}; "
                "set `metrics` to an address of this host and a free port"
            ) from None

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterable[Metric]:
        """Runs in the server's thread, which must not touch the state."""
        return asyncio.run_coroutine_threadsafe(self._latest(), self._loop).result()

    async def _latest(self) -> list[Metric]:
        if time.monotonic() >= self._stale_at:
            self._families = list(_families(self._engine))
            self._stale_at = time.monotonic() + FRESH_SECONDS
        return self._families


def _families(engine: Engine) -> Iterator[Metric]:
    state, nodes = engine.state, engine.state.nodes
    jobs: Counter[str] = Counter()
    waiting: Counter[str] = Counter()
    running: Counter[str] = Counter()
    for job in state.jobs.values():
        jobs[job.owner.name] += 1
        waiting[job.owner.name] += len(job.waiting)
        running[job.owner.name] += len(state.running.get(job.id, ()))
    states = dict.fromkeys(NODE_STATES, 0) | Counter(node.state for node in nodes.values())
    slots = {name: node.slots for name, node in nodes.items()}
    used = {name: state.scheduler.slots_used(name) for name in nodes}
    loads = {name: node.heartbeat.load for name, node in nodes.items()}
    memory = {name: node.heartbeat.memory_used for name, node in nodes.items()}
    yield CounterMetricFamily("bpspool_jobs_submitted", "Jobs ever accepted.", state.last_job)
    yield _gauge("jobs", "Jobs that have not ended.", "user", jobs)
    yield _gauge("tasks_waiting", "Tasks that neither run nor have ended.", "user", waiting)
    yield _gauge("tasks_running", "Tasks that run.", "user", running)
    yield _gauge("nodes", "Nodes, the master among them.", "state", states)
    yield _gauge("node_slots", "Slots offered.", "node", slots)
    yield _gauge("node_slots_used", "Slots granted.", "node", used)
    yield _gauge("node_load", "The one-minute load average.", "node", loads)
    yield _gauge("node_memory_used_bytes", "Memory in use.", "node", memory)
    failing = bool(engine.store.trouble)
    yield GaugeMetricFamily("bpspool_store_failing", "1 while commits fail.", failing)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"bpspool_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
