import subprocess
import sys
from types import SimpleNamespace

from spooler.dialects.columns import Column, Table, fitted, titled

COLUMNS = (
    Column("ID ", "%3d", "job.id"),
    titled("NAME", "%-5.5s", "name"),
    Column("SHARE", " 0.00", needs="-ext -pri"),
    titled("QUEUE", "%s", "queue", unless="-f"),
)
ROW = SimpleNamespace(job=SimpleNamespace(id=7), name="longer", queue="all.q")


def test_features_choose_the_columns():
    plain, full = Table(COLUMNS, gap=" "), Table(COLUMNS, {"-f", "-pri"}, gap=" ")
    assert (plain.heading, plain.rule) == ("ID  NAME  QUEUE", "--- ----- -----")
    assert plain.line_of(ROW) == plain.line(7, "longer", "all.q") == "  7 longe all.q"
    assert (full.heading, full.line_of(ROW)) == ("ID  NAME  SHARE", "  7 longe  0.00")


def test_fitted_columns_line_up_on_a_terminal():
    rows = [["\u4e2d\u6587", "1"], ["e\u0301", "20"]]
    assert list(fitted(rows, right=[1])) == [["\u4e2d\u6587", " 1"], ["e\u0301   ", "20"]]


def test_bpspool_run_starts_without_rich():
    code = "import sys, spooler.admin.run; sys.exit('rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
