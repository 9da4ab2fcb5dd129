"""`bpspool share`: each user's and group's claim on the cluster, and what they have had."""

from msgspec.structs import astuple

from spooler.admin.session import Json, ask, print_json, table
from spooler.model.requests import SharesQuery
from spooler.schedule.fair_share import ShareRow


def share(json: Json = False) -> None:
    """Show each user's and group's fair share of the cluster.

    Whoever has used least, for their factor, goes next. Usage is slots over time, and older usage
    counts for less. A slot is one CPU of a node.
    """
    rows = ask(SharesQuery(), list[ShareRow])
    if json:
        print_json(rows)
        return
    headings = [name.upper() for name in ShareRow.__struct_fields__]
    print(table(headings, (list(map(_cell, astuple(row))) for row in rows)))


def _cell(value: object) -> object:
    if value in (None, ""):
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else value
