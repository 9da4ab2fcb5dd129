"""`bpspool reload`: applies changed configuration files."""

from spooler.admin.session import ask
from spooler.model.requests import Reload


def reload() -> None:
    """Apply changes to the configuration. If it has a fault, the old one stays in force."""
    ask(Reload(), type(None))
