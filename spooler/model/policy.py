"""How the cluster is shared: the `[policy]` table of the configuration file."""

from msgspec import Struct


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    consumables: dict[str, int] = {}

    def groups(self) -> set[str]:
        """The Unix groups that it names."""
        return set()
