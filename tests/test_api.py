import sys
import threading

import pytest

from spooler.api import After, Client, Error, JobState, Submission
from tests.cluster import Cluster, eventually


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Client(cluster.home)


def shell(text, **options):
    return Submission(["sh", "-c", text], **options)


def test_a_job_runs_with_the_callers_directory_and_environment(client, tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "two\nlines")
    job = client.submit(shell('echo "$WORD"; pwd; exit 3', stdout="out.{job}"))
    (info,) = client.wait(job)
    assert (info.state, info.status) == (JobState.FAILED, 3)
    assert (tmp_path / f"out.{job}").read_text() == f"two\nlines\n{tmp_path}\n"


def test_an_arrays_tasks_know_their_numbers(client, tmp_path):
    job = client.submit(Submission(script="touch t$BPSPOOL_TASK", tasks=range(0, 7, 3)))
    assert client.wait(job)[0].succeeded == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t0", "t3", "t6"]


def test_events_tell_each_state_in_order(client):
    job = client.submit(shell("true", held=True))
    events = client.events(job)
    assert next(events).state == "held"
    client.release(job)
    assert [info.state for info in events] == ["running", "succeeded"]


def test_events_without_ids_tell_of_jobs_to_come(client):
    gate = client.submit(shell("true", held=True))
    events = client.events(timeout=60)
    next(info for info in events if info.id == gate)
    later = client.submit(shell("exit 2"))
    assert next(info for info in events if info.id == later and info.ended).status == 2
    client.cancel(gate)


@pytest.mark.parametrize("ended_first", [False, True])
@pytest.mark.parametrize(
    ("condition", "status", "runs"),
    [
        ("succeeded", 0, True),
        ("succeeded", 1, False),
        ("failed", 0, False),
        ("failed", 1, True),
        ("ended", 1, True),
        ("started", 1, True),
    ],
)
def test_a_dependency_is_judged_by_how_the_job_ended(client, condition, status, runs, ended_first):
    first = client.submit(shell(f"exit {status}", held=not ended_first))
    if ended_first:
        client.wait(first)
    second = client.submit(shell("true", after=[After(first, condition)]))
    client.release(first)
    settled = next(i for i in client.events(second) if i.state in ("stuck", "succeeded"))
    assert settled.state == ("succeeded" if runs else "stuck")
    client.cancel(second)


def test_only_the_counterpart_of_a_failed_task_is_stuck(client):
    first = client.submit(shell("test $BPSPOOL_TASK != 2", tasks=range(1, 4)))
    second = client.submit(shell("true", tasks=range(1, 4), after=[After(first, each_task=True)]))
    stuck = next(info for info in client.events(second) if info.state == "stuck")
    assert (stuck.succeeded, stuck.waiting) == (2, 1)
    client.cancel(second)


def test_wait_gives_up_at_its_timeout(client):
    job = client.submit(shell("true", held=True))
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0.1)
    client.cancel(job)
    assert client.job(job).state == "cancelled"


@pytest.mark.parametrize(
    ("submission", "words"),
    [
        (Submission("sleep 1"), "list of words"),
        (Submission(), "no command"),
        (Submission(["a\0b"]), "NUL"),
        (Submission(["true"], requirements="1 +"), "1 \\+"),
        (Submission(["true"], memory=-1), "negative"),
        (Submission(["true"], tasks=range(0)), "no tasks"),
        (Submission(["true"], placement="moon"), "moon"),
        (Submission(["true"], queue="nosuch"), "nosuch"),
        (Submission(["true"], consumables={"nosuch": 1}), "nosuch"),
        (Submission(["true"], after=[After(10**9)]), "no job"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(client, submission, words):
    with pytest.raises(Error, match=words):
        client.submit(submission)


def test_a_refusal_in_a_batch_names_the_jobs_that_were_accepted(client):
    with pytest.raises(Error) as refusal:
        client.submit_many([shell("true"), shell("true", memory=-1), shell("true")])
    assert [info.status for info in client.wait(*refusal.value.submitted)] == [0]


def test_a_million_tasks_are_one_job(client):
    job = client.submit(shell("true", tasks=range(1, 1_000_001), held=True))
    assert client.job(job).waiting == 1_000_000
    client.cancel(job)
    assert client.job(job).failed == 1_000_000


TREE = """
import sys
from spooler.api import Client, Submission
depth, client = int(sys.argv[1]), Client()
if depth:
    child = Submission([sys.executable, sys.argv[0], str(depth - 1)])
    sys.exit(max(info.status for info in client.wait(*client.submit_many([child] * 2))))
"""


def test_parents_that_wait_do_not_starve_their_children(tmp_path):
    (tmp_path / "tree.py").write_text(TREE)
    with Cluster(tmp_path, nodes=1, slots=1) as cluster:
        client = Client(cluster.home)
        root = client.submit(Submission([sys.executable, tmp_path / "tree.py", "2"]))
        tree = client.wait(root, tree=True, timeout=120)
        assert [info.status for info in tree] == [0] * 7
        assert cluster.ask("usage", root, "--tree")["jobs"] == 7


def test_a_parent_that_polls_qstat_does_not_starve_its_child(tmp_path):
    poll = "id=$(qsub -terse -o /dev/null -j y -b y true); while qstat -j $id; do sleep 0.05; done"
    with Cluster(tmp_path, nodes=1, slots=1) as cluster:
        client = Client(cluster.home)
        assert client.wait(client.submit(shell(poll)), timeout=60)[0].status == 0


def test_a_tree_is_waited_for_depended_on_and_cancelled_as_one(client):
    root = client.submit(shell("qsub -h -o /dev/null -j y -b y true"))
    after = client.submit(shell("true", after=[After(root, "ended", tree=True)]))
    client.wait(root)
    assert [info.state for info in client.tree(root)] == ["succeeded", "held"]
    assert client.job(after).state == "blocked"
    client.cancel(root, tree=True)
    assert client.wait(after)[0].status == 0


def test_a_claim_holds_whole_nodes_across_a_restart_until_it_is_released(tmp_path):
    with Cluster(tmp_path, nodes=2) as cluster:
        client = Client(cluster.home)
        first = client.claim('Machine == "node2"')
        assert first.nodes == ("node2",)
        granted = []
        waiter = threading.Thread(target=lambda: granted.append(client.claim(count=2)))
        waiter.start()
        eventually(lambda: len(client.jobs()) == 2)
        cluster.kill()
        cluster.up()
        first.renew()
        assert not granted
        first.release()
        waiter.join()
        assert sorted(granted[0].nodes) == ["node1", "node2"]
        assert client.job(first.id).state == "succeeded"


def test_a_claim_that_is_not_renewed_ends(tmp_path):
    with Cluster(tmp_path, nodes=1) as cluster:
        client = Client(cluster.home)
        number = cluster.ask("claim", "--lease", "0.3")["id"]
        assert client.wait(number)[0].state == "failed"
        assert "lease ran out" in cluster.bpspool("why", number).stdout
        assert "bpspool claim --renew" in cluster.bpspool("why", number).stdout
        assert "not a claim that holds" in cluster.bpspool("claim", "--renew", number).stderr
