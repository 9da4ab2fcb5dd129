"""The join file: all that an agent needs to reach its spooler. It is JSON, and a secret."""

from msgspec import Struct

# Starts an endpoint that is the path of an ssh link's socket on the node. The master's agent gets
# the path of the spooler's control socket in the same form.
THROUGH_SSH = "ipc://"


class Invitation(Struct, frozen=True, omit_defaults=True):
    version: int
    node: str
    endpoint: str  # tcp://ADDRESS:PORT; all of a node's connections go there.
    spooler_key: str  # CURVE keys, in Z85.
    public_key: str
    secret_key: str
    linked: bool = False  # An ssh link starts and stops its agent, which dials the port itself.
