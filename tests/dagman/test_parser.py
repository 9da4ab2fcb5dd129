"""DAG files: what they mean, however they were saved, and how a bad one is refused."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol.text import decode
from spooler.dagman.graph import When
from spooler.dagman.parser import read_graph
from spooler.dagman.properties import FORMS
from spooler.dagman.settings import read_settings
from spooler.model.refusal import Refusal


def graph_of(text, **others):
    files = {"x.dag": text} | {f"{name}.dag": content for name, content in others.items()}

    def read(path):
        if path.rpartition("/")[2] not in files:
            raise Refusal(f"cannot read {path}")
        return files[path.rpartition("/")[2]]

    return read_graph(["x.dag"], read=lambda path: read(path).split("\n"))


def edges_of(graph):
    names = [node.name for node in graph.nodes]
    return {(names[p], names[c]) for k in graph.links for p in k.parents for c in k.children}


def text_of(edges):
    jobs = [f"JOB n{node} a.sub" for node in range(8)]
    return "\n".join(jobs + [f"PARENT n{parent} CHILD n{child}" for parent, child in edges])


def has_cycle(edges):
    edges = set(edges)
    while kept := {(p, c) for p, c in edges if any(p == child for _, child in edges)}:
        if kept == edges:
            return True
        edges = kept
    return False


EDGES = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=10)
FORWARD = EDGES.map(lambda edges: [(min(e), max(e)) for e in edges if e[0] != e[1]])
WORDS = [*FORMS, "a", "b", "x.dag", "part.dag", "CHILD", "ALL_NODES", "PRE", "DEFER", "DIR", "3"]
WORDS += ["-1", "{", "}", "@=e", "\\", "#", 'v="1"', '"', "EXTERNAL", "RETURN", "APPEND", "SET"]


@given(EDGES)
def test_a_graph_is_refused_exactly_when_it_has_a_cycle_at_a_line_on_it(edges):
    if not has_cycle(edges):
        assert edges_of(graph_of(text_of(edges))) == {(f"n{p}", f"n{c}") for p, c in edges}
        return
    with pytest.raises(Refusal, match="cycle") as refusal:
        graph_of(text_of(edges))
    _, line, why = str(refusal.value).split(":")
    ring = [
        int(name[1:]) for name in why.split(", ")[1].split(";")[0].split(" -> ") if name != "..."
    ]
    assert edges[int(line) - 9] == (ring[-2], ring[-1])


@given(FORWARD, st.randoms(), st.sampled_from(["\n", "\r\n", "\r", " \t\n\n# note\n"]), st.data())
def test_spelling_order_and_encoding_change_nothing(edges, random, newline, data):
    lines = text_of(edges).replace("PARENT", "Parent").replace("JOB", "job").split("\n")
    random.shuffle(lines)
    gap = data.draw(st.sampled_from([" ", "\t", "  ", "\xa0", " \\\n  "]))
    text = newline.join(line.replace(" ", gap) for line in lines)
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig"]))
    graph = graph_of(decode(text.encode(encoding)))
    assert (len(graph.nodes), edges_of(graph)) == (8, edges_of(graph_of(text_of(edges))))


@given(st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=6), max_size=4))
def test_any_text_is_read_or_refused_in_one_line_with_its_place(lines):
    text = "JOB a a.sub\nJOB b a.sub\n" + "\n".join(map(" ".join, lines))
    try:
        assert len(graph_of(text, part="JOB p a.sub").nodes) >= 2
    except Refusal as refusal:
        assert str(refusal).startswith("x.dag:") and str(refusal).isprintable()


@given(st.text(st.characters(categories=("L", "N", "P", "S", "Zs"))))
def test_any_value_comes_back_from_vars(value):
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    graph = graph_of(f'JOB a a.sub\nVARS a v = "{escaped}" w="2"')
    assert [each.value for each in graph.nodes[0].variables.values()] == [value, "2"]


def test_a_splice_joins_at_its_ends_and_keeps_its_folder_and_categories():
    part = "JOB i a.sub\nJOB o a.sub DIR d\nPARENT i CHILD o\nCATEGORY i own\nCATEGORY o +all"
    whole = "JOB s a.sub\nSPLICE p part.dag DIR in\nJOB e a.sub\nPARENT s CHILD p\nPARENT p CHILD e"
    graph = graph_of(whole + "\nRETRY ALL_NODES 2\nMAXJOBS +all 1", part=part + "\nMAXJOBS +all 5")
    assert edges_of(graph) == {("s", "p+i"), ("p+i", "p+o"), ("p+o", "e")}
    assert [(node.directory, node.category, node.retries) for node in graph.nodes] == [
        ("", "", 2),
        ("in", "p+own", 0),
        ("in/d", "+all", 0),
        ("", "", 2),
    ]
    assert graph.limits == {"+all": 1}


def test_all_nodes_reaches_included_nodes_but_not_the_final_one():
    graph = graph_of("INCLUDE part.dag\nFINAL f a.sub\nSCRIPT PRE all_nodes p", part="JOB a a.sub")
    assert [When.PRE in node.scripts for node in graph.nodes] == [True, False]


def test_a_submit_description_may_stand_in_the_file():
    graph = graph_of("JOB a {\nx = 1\n} DIR d\nJOB b s\nSUBMIT-DESCRIPTION s @=e\nqueue 2\n@e")
    assert [(n.text, n.directory) for n in graph.nodes] == [
        ("x = 1\nqueue\n", "d"),
        ("queue 2\n", ""),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("PARENT a CHILD A", 'unknown node "A"; did you mean "a"'),
        ("RETRY b 1", 'unknown node "b"'),
        ("JOB a b.sub", "defined twice"),
        ("JOB b b.sub # why", "comment"),
        ("JOB child b.sub", "keyword"),
        ("JOB b {", "no end"),
        ("RETRY a many", "not a whole number"),
        ("RETRYS a 1", "did you mean RETRY"),
        ("VARS a v=\u201c1\u201d", "straight quotes"),
        ("SERVICE s a.sub", "SERVICE is not supported"),
        ("INCLUDE x.dag", "contain itself"),
        ("SPLICE s nowhere.dag", "cannot read nowhere.dag"),
    ],
)
def test_a_bad_line_is_refused_with_its_number_and_cause(line, cause):
    with pytest.raises(Refusal, match=f"^x.dag:2: .*{cause}"):
        graph_of(f"JOB a a.sub\n{line}\n")


def test_files_that_multiply_are_refused():
    levels = {f"l{n}": f"SPLICE a l{n + 1}.dag\nSPLICE b l{n + 1}.dag" for n in range(40)}
    with pytest.raises(Refusal, match="at most 20,000 files"):
        graph_of("INCLUDE l0.dag", **levels, l40="JOB a a.sub")


def test_the_command_line_beats_the_config_file_which_beats_the_environment(tmp_path):
    config = tmp_path / "config"
    config.write_bytes(
        codecs.BOM_UTF8 + b"dagman_max_jobs_idle=2\r\nDAGMAN_MAX_PRE_SCRIPTS = 2\r\nX=1"
    )
    names = ("MAX_JOBS_SUBMITTED", "MAX_JOBS_IDLE", "MAX_PRE_SCRIPTS")
    environment = {f"_condor_DAGMAN_{name}": "1" for name in names}
    settings, warnings = read_settings(environment, str(config), {"DAGMAN_MAX_PRE_SCRIPTS": "3"})
    assert (settings.max_jobs_submitted, settings.max_jobs_idle, settings.max_pre_scripts) == (
        1,
        2,
        3,
    )
    assert warnings == [f"{config}:3: X is not supported, and has no effect"]
