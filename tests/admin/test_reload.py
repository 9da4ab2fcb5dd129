import socket
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.cluster import Cluster


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("reload"), nodes=0) as cluster:
        yield cluster


def reload(cluster, settings):
    cluster.configure(settings)
    return cluster.bpspool("reload")


def test_a_change_is_applied_and_a_faulty_file_changes_nothing(master):
    assert reload(master, '[queues.short]\nrun_time = "1:00:00"').stderr == ""
    refused = reload(master, "[queues.long]\nruntime = 5")
    assert (refused.returncode, "did you mean `run_time`" in refused.stderr) == (1, True)
    assert master.run("qconf", "-sql").stdout.split() == ["all.q", "short"]


def test_a_change_that_is_not_in_force_is_named(master):
    reload(master, "[queues.gone]")
    master.run("qconf", "-dq", "gone", check=True)
    changes = 'slots = 3\nlisten = "127.0.0.1:1"\ncache = "1G"\nmanagers = ["root", "no one"]'
    said = reload(master, f"{changes}\n[queues.gone]").stderr
    assert "no user 'no one'" in said and "'root'" not in said
    assert "slots = 3 takes effect after" in said
    assert "listen = 127.0.0.1:1 takes effect after" in said
    assert "qconf has deleted gone" in said


def test_metrics_are_served_only_while_they_are_configured(master):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "cannot serve metrics" in reload(master, f'metrics = "{address}"').stderr
    assert master.bpspool("reload").returncode == 0
    master.run("qsub", "-t", "1-7", "-b", "y", "true", check=True)
    fetch = build_opener(ProxyHandler({})).open
    lines = fetch(f"http://{address}/metrics").read().decode().splitlines()
    assert "bpspool_jobs_submitted_total 1.0" in lines
    assert [line[-3:] for line in lines if line.startswith("bpspool_tasks_waiting{")] == ["7.0"]
    reload(master, "")
    with pytest.raises(OSError, match="refused"):
        fetch(f"http://{address}/metrics")
