"""The rules of a DAG, under any order of events and a crash at any point."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from spooler.dagman.dag_journal import DagJournal
from spooler.dagman.graph import When
from spooler.dagman.node_state import DagStatus, DagStop, NodeState, Phase
from spooler.dagman.parser import read_graph
from spooler.dagman.progress import Progress
from spooler.dagman.settings import DagSettings

NODES = st.integers(0, 5)
LINES = st.one_of(
    st.tuples(NODES, st.integers(1, 5)).map(lambda e: f"PARENT n{e[0]} CHILD n{e[0] + e[1]}"),
    *(
        NODES.map(form.format)
        for form in (
            "RETRY n{} 2 UNLESS-EXIT 2",
            "SCRIPT PRE n{} p",
            "SCRIPT POST n{} p",
            "CATEGORY n{} few",
            "PRE_SKIP n{} 2",
            "ABORT-DAG-ON n{} 3",
        )
    ),
)


def progress_of(text, **settings):
    graph = read_graph(["x"], read=lambda _: text.split("\n"))
    return Progress(graph, DagSettings(**settings), {}, None)


@given(st.lists(LINES, max_size=14), st.integers(0, 3), st.randoms(use_true_random=False))
def test_no_node_runs_early_twice_or_past_a_throttle(lines, most, random):
    jobs = [f"JOB n{node} a.sub" for node in range(11)]
    progress = progress_of("\n".join([*jobs, "MAXJOBS few 1", *lines]), max_jobs_submitted=most)
    graph, runs, queued, journal, stop = progress.graph, Counter(), set(), {}, None
    while progress.exit_status() is None:
        for node in progress.take_ready(3):
            parents = [p for link in graph.links if node in link.children for p in link.parents]
            assert all(progress.node_states[parent].phase is Phase.DONE for parent in parents)
            runs[node, progress.node_states[node].retry] += 1
            queued.add(node)
        assert (
            len(queued) <= (most or 11)
            and sum(graph.nodes[n].category == "few" for n in queued) <= 1
        )
        status = random.choice([0, 0, 0, 0, 1, 1, 2, 3])
        scripts = [(when, node) for when, due in progress.scripts_due.items() for node in due]
        when, node = random.choice([*scripts, *((None, node) for node in sorted(queued))])
        if when is None:
            queued.remove(node)
            progress.on_job_ended(node, {status: 1})
        else:
            progress.scripts_due[when].remove(node)
            (progress.on_pre_ended if when is When.PRE else progress.on_post_ended)(node, status)
        journal |= {each.name: each for each in progress.changes if isinstance(each, NodeState)}
        stop = progress.stop
        progress.changes.clear()
        if random.random() < 0.3:
            progress = Progress(graph, DagSettings(max_jobs_submitted=most), journal, stop)
    assert set(runs.values()) <= {1}
    phases = Counter(node_state.phase for node_state in progress.node_states)
    assert phases == +progress.counts
    assert stop or (not phases[Phase.WAITING] and progress.succeeded == (phases[Phase.DONE] == 11))


def test_higher_priority_is_submitted_first():
    progress = progress_of("JOB a s\nJOB b s\nJOB c s\nPRIORITY c 5\nPRIORITY a -1")
    assert progress.take_ready(9) == [2, 1, 0]


def test_a_post_script_shields_the_job_from_abort():
    progress = progress_of("JOB a s\nSCRIPT POST a p\nABORT-DAG-ON a 3")
    progress.on_job_ended(*progress.take_ready(1), {3: 1})
    progress.on_post_ended(0, 0)
    assert (progress.exit_status(), progress.stop) == (0, None)


def test_an_abort_that_returns_zero_shows_the_final_node_no_failure():
    for code, status in ((0, DagStatus.OK), (1, DagStatus.ABORT)):
        progress = progress_of(f"JOB a s\nABORT-DAG-ON a 3 RETURN {code}\nFINAL f s")
        progress.on_job_ended(*progress.take_ready(1), {3: 1})
        assert (progress.exit_status(), progress.status) == (None, status)


def test_a_removal_while_the_final_node_runs_does_not_start_it_again():
    progress = progress_of("JOB a s DONE\nFINAL f s")
    assert (progress.exit_status(), progress.take_ready(1)) == (None, [1])
    progress.on_stop(DagStop(DagStatus.RM, 2))
    assert (progress.exit_status(), progress.take_ready(1)) == (1, [])


def test_a_journal_of_the_first_release_is_read(tmp_path):
    path = tmp_path / "journal"
    path.write_text(
        '{"type":"Standing","name":"A","phase":"done","job":7}\n'
        '{"type":"Stop","status":3,"exit":1}\n'
    )
    journal = DagJournal(str(path))
    journal.catch_up()
    assert journal.node_states == {"A": NodeState("A", Phase.DONE, job=7)}
    assert journal.stop == DagStop(DagStatus.ABORT, 1)
