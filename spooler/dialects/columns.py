"""Text in columns: of the fixed widths that clients expect, or fitted to the cells."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple


class Column(NamedTuple):
    heading: str  # With its padding.
    layout: str  # For the % operator, which is the quickest way to print 100,000 rows.
    source: str = ""  # Where a row has the value; none for a layout that takes no value.
    needs: str = ""  # It is shown with any of these features,
    unless: str = ""  # and not with this one.


def titled(title: str, layout: str, source: str = "", unless: str = "") -> Column:
    """A column of text, whose title is laid out like its cells."""
    return Column(layout % title, layout, source, unless=unless)


class Table:
    """The columns that these features select. Each line comes without its newline."""

    def __init__(
        self, columns: Iterable[Column], features: Collection[str] = (), gap: str = ""
    ) -> None:
        self.columns = [
            column
            for column in columns
            if (not column.needs or any(each in features for each in column.needs.split()))
            and column.unless not in features
        ]
        self.heading = gap.join(column.heading for column in self.columns)
        self.rule = gap.join("-" * len(column.heading) for column in self.columns)
        self._layout = gap.join(column.layout for column in self.columns)
        sources = [column.source for column in self.columns if column.source]
        self._values = attrgetter(*sources) if sources else lambda row: ()

    def line(self, *cells: object) -> str:
        return self._layout % cells

    def line_of(self, row: object) -> str:
        """Takes each cell from the attribute of the row that its column names."""
        return self._layout % self._values(row)


def fitted(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> Iterator[list[str]]:
    """Pads each cell to the widest in its column. Those at the `right` positions go flush right."""
    widths = [max(map(_width, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        pairs = enumerate(zip(row, gaps, strict=True))
        yield [gap + cell if at in right else cell + gap for at, (cell, gap) in pairs]


def _width(cell: str) -> int:
    """On a terminal, where a Chinese character takes two places and an accent none."""
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len  # Late, to keep rich out of every command's start-up.

    return cell_len(cell)
