import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from spooler.home import PACKAGE, SHIPPED_CONF
from tests.cluster import Cluster, eventually


def agents(folder):
    found = psutil.process_iter(["cmdline"])
    return [
        each
        for each in found
        if "nodeagent" in (argv := each.info["cmdline"] or [""]) and argv[0].startswith(str(folder))
    ]


@pytest.fixture
def master(sshd, tmp_path):
    with Cluster(tmp_path / "master", nodes=0) as cluster:
        yield cluster
    for agent in agents(tmp_path / "hosts"):
        agent.send_signal(signal.SIGTERM)


def next_release(folder):
    for package in (PACKAGE, PACKAGE.with_name("nodeagent")):
        shutil.copytree(package, folder / package.name)
    shutil.copytree(SHIPPED_CONF, folder / "spooler/conf", dirs_exist_ok=True)
    (folder / "nodeagent/news.py").write_text("")
    return {"PYTHONPATH": str(folder)}


def test_hosts_are_added_upgraded_under_a_running_job_and_removed(master, tmp_path):
    hosts = tmp_path / "hosts"
    added = master.bpspool("node", "add", "n[01-02]", "--slots", 2, "--directory", hosts)
    assert added.returncode == 0, added.stderr
    assert "n02: joined with 2 slots" in added.stderr
    assert "in the cluster already" in master.bpspool("node", "add", "n01", check=True).stderr
    (old,) = (hosts / "n01/builds").iterdir()

    os.mkfifo(gate := tmp_path / "gate")
    script = f"touch {tmp_path}/began; cat {gate}; qstat > /dev/null && exit 7"
    options = ("-terse", "-l", "h=n01", "-o", "/dev/null", "-j", "y")
    job = master.run("qsub", *options, input=script, env={"BPSPOOL_PLACEMENT": "node"}, check=True)
    eventually((tmp_path / "began").exists)
    master.bpspool("node", "upgrade", env=next_release(tmp_path / "next"), check=True)
    (new,) = (hosts / "n02/builds").iterdir()
    assert {build.name for build in (hosts / "n01/builds").iterdir()} == {old.name, new.name}
    assert {Path(agent.cmdline()[0]).parents[1].name for agent in agents(hosts)} == {new.name}
    assert new.name != old.name
    gate.write_text("")
    assert master.bpspool("wait", job.stdout.strip()).returncode == 7

    master.bpspool("node", "remove", "n[01-02]", check=True)
    eventually(lambda: not agents(hosts))


def test_a_host_that_fails_is_named_and_not_invited(master, sshd):
    sshd.know(sshd.make_key(sshd.folder / "other"))
    added = master.bpspool("node", "add", "n01")
    assert added.returncode == 1
    assert "n01: its host key" in added.stderr
    assert len(master.status()["nodes"]) == 1
