"""bpspool at large sizes. A scene has a testbed to itself, and yields several rows from one run."""

from collections.abc import Iterator

Figures = Iterator[tuple[str, float]]  # Rows' names and values.
