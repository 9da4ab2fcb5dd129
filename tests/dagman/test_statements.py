"""Reading a DAG file a part at a time."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol.text import decode
from spooler.dagman import statements
from spooler.dagman.parser import read_graph


@given(st.lists(st.sampled_from(["\r", "\n", "\n\ufeff", "a", "\u00e9", " ", "\x1a"])))
def test_lines_do_not_depend_on_where_the_parts_end(tmp_path_factory, pieces):
    path, content = tmp_path_factory.getbasetemp() / "parts.dag", "".join(pieces).encode()
    path.write_bytes(content)
    for size in (1, 2, 5):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(statements, "PART_BYTES", size)
            assert statements.read_text(str(path)) == decode(content)


@pytest.mark.parametrize("end", ["\n", "\r", ""])
def test_comments_take_no_memory(tmp_path, end):
    path = tmp_path / "x.dag"
    path.write_text("JOB a a.sub\n" + f"# {'x' * 200}{end}" * 80_000 + "\nJOB b b.sub\n")
    tracemalloc.start()
    try:
        graph = read_graph([str(path)])
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()
    assert [node.name for node in graph.nodes] == ["a", "b"]
