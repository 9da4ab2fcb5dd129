"""`bpspool share`: each user's and group's claim on the cluster, and what they have had."""

from msgspec.structs import astuple

from spooler.admin.session import Json, ask, print_json, table
from spooler.model.requests import SharesQuery
from spooler.schedule.fair_share import ShareRow


def share(json: Json = False) -> None:
    """Show fair share: targets, decayed usage, and the slots in use."""
    rows = ask(SharesQuery(), list[ShareRow])
    if json:
        print_json(rows)
        return
    cells = ([f"{c:.3f}" if isinstance(c, float) else c for c in astuple(row)] for row in rows)
    print(table([name.upper() for name in ShareRow.__struct_fields__], cells))
