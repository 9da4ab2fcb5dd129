"""`bpspool reload`: applies changed configuration files."""

import sys

from nodeagent.protocol.text import printable
from spooler.admin.session import ask
from spooler.model.requests import Reload


def reload() -> None:
    """Apply changes to the configuration.

    It reads bpspool.toml and the files beside it. If one has a fault, the old configuration stays
    in force.
    """
    for line in ask(Reload(), list[str]):
        print(f"bpspool: {printable(line)}", file=sys.stderr)
