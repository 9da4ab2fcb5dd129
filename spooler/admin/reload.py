"""`bpspool reload`: applies changed configuration files."""

import sys

from spooler.admin.session import ask
from spooler.dialects.text import printable
from spooler.model.requests import Reload


def reload() -> None:
    """Apply changes to the configuration. If it has a fault, the old one stays in force."""
    for line in ask(Reload(), list[str]):
        print(f"bpspool: {printable(line)}", file=sys.stderr)
