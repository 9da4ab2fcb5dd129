"""A full disk is named wherever it strikes, and all goes on once there is room."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.cluster import Cluster

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small file system")
QSUB = ("qsub", "-terse", "-o", "/dev/null", "-j", "y", "-b", "y")


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def fill(folder):
    with (folder / "filler").open("ab") as filler:
        subprocess.run(["cat", "/dev/zero"], stdout=filler, stderr=subprocess.DEVNULL)


def problems(cluster):
    done = cluster.bpspool("doctor")
    assert done.returncode == 1
    return [line for line in done.stdout.splitlines() if line.startswith("problem")]


def test_a_first_start_on_a_full_disk_says_so_and_leaves_no_broken_store(tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    with small_disk(cluster.home):
        fill(cluster.home)
        for verb in ("up", "doctor"):
            done = cluster.bpspool(verb)
            assert done.returncode == 1
            assert f"disk is full; have an admin free space in {cluster.home}" in done.stderr
        (cluster.home / "filler").unlink()
        with cluster:
            assert cluster.run(*QSUB, "-h", "true").stdout == "1\n"


def test_a_spooler_starts_again_on_a_full_disk_and_warns(tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    with small_disk(cluster.home), cluster:
        cluster.run(*QSUB, "-h", "true", check=True)
        cluster.bpspool("down", check=True)
        fill(cluster.home)
        assert "disk is full" in cluster.bpspool("up").stderr
        assert any("disk is full" in line for line in problems(cluster))


def test_once_the_reserve_is_spent_commands_say_why_they_wait_and_the_doctor_answers(tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    with small_disk(cluster.home), cluster:
        cluster.run(*QSUB, "-h", "true", check=True)
        cluster.kill()
        os.unlink(cluster.home / "reserve")
        os.symlink(tmp_path / "reserve", cluster.home / "reserve")  # Spending it frees nothing.
        cluster.up()
        fill(cluster.home)
        with cluster.start("qdel", 1, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as qdel:
            try:
                assert "waiting, since the spooler's disk is full" in qdel.stderr.readline()
                assert any("disk is full" in line for line in problems(cluster))
            finally:
                (cluster.home / "filler").unlink()
        assert qdel.returncode == 0


def test_the_doctor_names_a_full_disk_under_an_agent_and_under_scratch(tmp_path):
    cluster = Cluster(tmp_path, nodes=1)
    agents, scratch = cluster.home / "nodes", tmp_path / "scratch"
    with small_disk(agents), small_disk(scratch), cluster:
        assert cluster.bpspool("doctor").returncode == 0
        fill(agents)
        fill(scratch)
        found = "\n".join(problems(cluster))
        assert f"node1: the disk of {agents}/node1 is full" in found
        assert f"the disk of {scratch} is full" in found
