"""A host with an agent. The master is one too, with no slots unless it also computes."""

from math import inf

from msgspec import Struct

from nodeagent.protocol.messages import Heartbeat, Hello, Machine
from spooler.model.description import Description, machine_of


class Node(Struct, omit_defaults=True):
    name: str
    number: int  # BProc's: nodes count from 0, and the master is -1.
    public_key: str
    secret_key: str
    ticket: bytes
    hello: Hello | None = None  # Its agent's last, without the holdings; None until it has joined.
    up: bool = False  # Its lease has not run out.
    connected: bool = False  # It has greeted this run of the spooler, and can be given work.
    heard: float = 0
    heartbeat: Heartbeat = Heartbeat(0)
    drained: str = ""  # Why it takes no new work.
    rests_until: float = 0  # Set while it is drained only on suspicion.
    unhealthy: bool = False  # It is drained only until its health check passes.
    unchecked: bool = False  # It has just come up, and its health check has yet to answer.
    disabled: frozenset[str] = frozenset()  # Queues that an admin has closed here.
    suspended: frozenset[str] = frozenset()
    errors: dict[str, str] = {}  # Queues that a failure has closed here, and what it was.
    mode: int = 0o111  # BProc's permission to run here, for `user`, `group` and others.
    user: str = "root"
    group: str = "root"
    pilot: bool = False  # Its agent runs as another scheduler's job,
    ends: float = inf  # until then at the latest; 0 while that is not known.
    spared: bool = False  # It is a login node, and offers no slots.
    description: Description | None = None  # With one, it can be claimed whether or not it is up.

    @property
    def machine(self) -> Machine | None:
        if self.hello:
            return self.hello.machine
        return None if self.description is None else machine_of(self.description)

    @property
    def slots(self) -> int:
        machine = self.machine
        return machine.slots if machine and not self.spared else 0

    @property
    def state(self) -> str:
        if not self.up and self.description is not None:
            return "drained" if self.drained else "described"
        if not self.up:
            return "down" if self.hello else "invited"
        return "drained" if self.drained else "up"


def grid_engine_arch(architecture: str) -> str:
    return "lx-" + {"x86_64": "amd64", "aarch64": "arm64", "i686": "x86"}.get(
        architecture, architecture
    )
