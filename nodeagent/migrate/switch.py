"""The hub's decisions: who may open a circuit, where it leads, and which way each frame goes."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.migrate import packets
from nodeagent.migrate.frames import (
    Inquiry,
    Kind,
    Payload,
    Peer,
    Placement,
    Request,
    Visit,
    decode,
    encode,
)
from nodeagent.migrate.link import Link, ping_interval
from nodeagent.migrate.spread import Spread, pipe_ends
from nodeagent.protocol.attempt import AttemptId, Permit

# The spooler ends a rerunnable attempt after one lease, and its script must not see a failure
# first. Its ghosts give up only if that never happens, as when a firewall blocks the hub alone.
_RERUNNABLE_LEASES = 3
_ADMIT_SECONDS = 5  # A step may start on a node before its Admit reaches the master.
_RELINK_SECONDS = 5  # A node that returns may be given work before it has linked again.
_RELAY_BYTES = 64 << 20


class _End(NamedTuple):
    node: str
    request: Request


class Switch:
    def __init__(self, master: str, local: Peer, lease: float) -> None:
        self.lease = lease
        self.survey = b""
        self.links: dict[str, Link] = {}
        self._master = master
        self._local = local
        self._spreads: dict[AttemptId, Spread] = {}
        self._ends: dict[int, _End] = {}
        self._started = time.monotonic()
        self._last_heard: dict[str, float] = {}

    def admit(self, permit: Permit) -> None:
        self._spreads.setdefault(permit.id, Spread(permit)).permit = permit

    def forget(self, attempt: AttemptId) -> None:
        self._spreads.pop(attempt, None)

    def silences(self) -> dict[str, float]:
        heard = self._last_heard | {node: link.heard for node, link in self.links.items()}
        now = time.monotonic()
        return {node: now - then for node, then in heard.items()}

    def publish(self, survey: bytes) -> None:
        if survey != self.survey:
            self.survey = survey
            for link in self.links.values():
                link.send(Kind.SURVEY, 0, survey)

    def unlink(self, link: Link) -> None:
        if self.links.get(link.node) is link:
            del self.links[link.node]
            self._last_heard[link.node] = link.heard
            for circuit in [number for number, end in self._ends.items() if end.node == link.node]:
                self._finish(circuit, Kind.CLOSE)

    def send(self, kind: Kind, circuit: int, payload: Payload = b"") -> None:
        self.receive(self._master, kind, circuit, payload)

    def hold(self, circuit: int, resume: Callable[[], None]) -> bool:
        far = self._ends.get(circuit ^ 1)
        link = far and self.links.get(far.node)
        return link.hold(circuit, resume) if link else False

    def receive(self, node: str, kind: Kind, circuit: int, payload: Payload) -> None:
        end = self._ends.get(circuit)
        if end and end.node == node:
            if kind is Kind.DATA:
                self._relay(circuit, payload)
            elif kind is Kind.ENDED:
                self._leave(end.request)
            elif kind in (Kind.CLOSE, Kind.GONE):
                self._finish(circuit, kind)
        elif kind is Kind.OPEN and not end and circuit % 2 == 0:
            self._open(node, circuit, decode(payload, type=Request))
        elif kind in (Kind.MISSED, Kind.DEPARTED):
            self._pass_on(node, kind, decode(payload, type=Inquiry))
        elif kind is Kind.FOREIGN and node in self.links:
            self.links[node].is_foreign = True
        elif kind is Kind.VIEWLESS and node in self.links:
            self.links[node].is_viewless = True

    def _peer(self, node: str) -> Peer | None:
        return self._local if node == self._master else self.links.get(node)

    def _tell(self, node: str, kind: Kind, circuit: int, payload: Payload = b"") -> None:
        if peer := self._peer(node):
            peer.send(kind, circuit, payload)

    def _relay(self, circuit: int, payload: Payload) -> None:
        far = self._ends.get(circuit ^ 1)
        if not far:
            return
        link = self.links.get(far.node)
        if link and link.backlog() > _RELAY_BYTES:
            near = self._ends[circuit]
            self._finish(circuit, Kind.CLOSE)
            self._tell(near.node, Kind.CLOSE, circuit)
        else:
            (link or self._local).send(Kind.DATA, circuit ^ 1, payload)

    def _finish(self, circuit: int, kind: Kind) -> None:
        near, far = self._ends.pop(circuit, None), self._ends.pop(circuit ^ 1, None)
        if near:
            self._leave(near.request)
        if far:
            self._tell(far.node, kind, circuit ^ 1)

    def _leave(self, request: Request) -> None:
        if spread := self._spreads.get(request.attempt):
            spread.leave(request.ghost)

    def _pass_on(self, node: str, kind: Kind, inquiry: Inquiry) -> None:
        hosts = (inquiry.target, inquiry.origin)
        sender, receiver = hosts if kind is Kind.MISSED else reversed(hosts)
        if sender == node:
            self._tell(receiver, kind, 0, encode(inquiry))

    def _open(self, origin: str, circuit: int, request: Request) -> None:
        def refuse(line: str, patience: float = 0) -> None:
            self._tell(origin, Kind.DATA, circuit, packets.refusal(line, patience))
            self._tell(origin, Kind.CLOSE, circuit)

        job = request.attempt.job
        spread = self._spreads.get(request.attempt)
        if not spread:
            return refuse(f"job {job} is not running; start this from a job", _ADMIT_SECONDS)
        permit = spread.permit
        granted = [share.node for share in permit.shares]
        deputy = permit.deputy
        if deputy and (request.uid, origin) != (deputy.uid, self._master):
            permit = replace(permit, deputy=None)
        if request.uid != (permit.deputy or permit.owner).uid or origin not in (
            *granted,
            self._master,
        ):
            return refuse(f"job {job} is not yours to use from {origin}")
        target = request.node or self._choose(spread, origin, request)
        if target == "master" and target not in granted:
            target = self._master
        if target and target not in (*granted, self._master):
            return refuse(f"{target} is not in the grant of job {job}: use {', '.join(granted)}")
        patience = self.lease * (_RERUNNABLE_LEASES if permit.rerunnable else 1)
        if not target or not self._peer(target):
            lost = [target] if target else granted
            heard = max((self._last_heard.get(node, self._started) for node in lost), default=0)
            line = f"lost contact with {', '.join(lost)}; `bpspool status` shows the nodes"
            long_gone = time.monotonic() - heard >= patience and not permit.rerunnable
            return refuse(line, min(patience, _RELINK_SECONDS) if long_gone else patience)
        in_place = target == origin and not request.node
        slot = spread.enter(request.ghost, target, pipe_ends(origin, request))
        viewless = target in self.links and self.links[target].is_viewless
        may_retry = viewless and not (request.node or request.in_brood)
        elsewhere = may_retry and bool(self._with_view(granted))
        placement = Placement(target, slot, patience, permit if in_place else None, elsewhere)
        self._ends[circuit] = _End(origin, request)
        if not in_place:
            self._ends[circuit ^ 1] = _End(target, request)
        self._tell(origin, Kind.PLACED, circuit, encode(placement))
        if circuit ^ 1 in self._ends:
            visit = Visit(permit, origin, request.ghost, request.fresh, request.wanted)
            self._tell(target, Kind.HOST, circuit ^ 1, encode(visit))
        return None

    def _choose(self, spread: Spread, origin: str, request: Request) -> str | None:
        """Prefers nodes that can run the program, and then those that have not missed a ping."""
        recently = time.monotonic() - 2 * ping_interval(self.lease)
        granted = (share.node for share in spread.permit.shares)
        linked = {node for node in granted if self._peer(node)}
        linked = {n for n in linked if n == self._master or not self.links[n].is_foreign} or linked
        if request.needs_view:
            linked = self._with_view(linked) or linked
        lively = {n for n in linked if n == self._master or self.links[n].heard > recently}
        favourites = [origin] if request.in_brood else []
        favourites += spread.far_ends(pipe_ends(origin, request))
        return spread.choose(lively or linked, favourites)

    def _with_view(self, nodes: Iterable[str]) -> set[str]:
        links = (link for node in nodes if (link := self.links.get(node)))
        return {link.node for link in links if not (link.is_viewless or link.is_foreign)}
