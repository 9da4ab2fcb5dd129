"""An agent holds jobs to their memory, CPUs and GPUs, whether or not it has cgroups."""

import json
import os
import re

import pytest

from spooler.api import Client
from tests.cluster import Cluster, eventually
from tests.faults.jobs import Probe

MB = 1 << 20


def hog(megabytes, seconds=99):
    return f"perl -e 'vec($x, {megabytes * MB}, 8) = 1; $| = 1; print qq(1\\n); sleep {seconds}'"


def submit(cluster, script, *options, placement="node"):
    argv = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "out.$JOB_ID", *options)
    env = {"BPSPOOL_PLACEMENT": placement}
    return int(cluster.run(*argv, input=f"#!/bin/sh\n{script}\n", env=env, check=True).stdout)


def output(cluster, job):
    assert Client(cluster.home).wait(job, timeout=60)[0].status == 0
    return (cluster.folder / f"out.{job}").read_text()


def peak_at_death(cluster, job):
    """In MB. The job must fail for want of memory."""
    assert Client(cluster.home).wait(job, timeout=60)[0].status != 0
    why = cluster.bpspool("why", job).stdout
    return int(re.search(r"out of memory on \S+, at a peak of (\d+) MB", why)[1])


def test_memory_limit_counts_all_processes_and_reports_the_peak(any_cluster):
    both = submit(any_cluster, f"{hog(40)} & {hog(40)} & wait", "-l", "h_vmem=60M")
    assert 59 <= peak_at_death(any_cluster, both) < 100
    assert output(any_cluster, submit(any_cluster, hog(40, 0), "-l", "h_vmem=60M")) == "1\n"


def test_brief_excess_is_reported_even_if_the_script_carries_on(any_cluster):
    job = submit(any_cluster, f"{hog(80, 0)}; true", "-l", "h_vmem=30M")
    assert peak_at_death(any_cluster, job) >= 29


def test_what_stays_runs_at_low_priority_under_both_caps(any_cluster):
    def staying(script):
        return submit(any_cluster, script, placement="master")

    any_cluster.reconfigure('[master]\njob_memory = "90M"\ntotal_memory = "100M"\n')
    try:
        assert int(output(any_cluster, staying("nice"))) >= 10
        assert peak_at_death(any_cluster, staying(hog(95))) >= 89
        large = staying(hog(70))
        file = any_cluster.folder / f"out.{large}"
        eventually(lambda: file.exists() and file.read_text())
        staying(hog(45))
        assert peak_at_death(any_cluster, large) >= 69
    finally:
        any_cluster.run("qdel", "-u", "*")
        any_cluster.reconfigure("")


def test_job_sees_only_its_share_of_the_cpus(any_cluster):
    script = "echo $OMP_NUM_THREADS; env -u OMP_NUM_THREADS nproc"
    assert output(any_cluster, submit(any_cluster, script)).split() == ["1", "1"]
    wide = submit(any_cluster, script, "-pe", "smp", 2, "-v", "OMP_NUM_THREADS=7")
    assert output(any_cluster, wide).split() == ["7", str(min(2, len(os.sched_getaffinity(0))))]


def test_gpus_are_counted_and_handed_out(tmp_path):
    listing = 'for i in 0 1 2; do echo "GPU $i: Tesla T4 (UUID: GPU-$i)"; done'
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{listing}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    cluster = Cluster(tmp_path, nodes=1)
    cluster.environment["PATH"] = f"{tmp_path}:{cluster.environment['PATH']}"
    with cluster:
        assert cluster.status()["nodes"][1]["gpus"] == 3
        assert "Tesla T4" in cluster.run("condor_status", "-af", "GpuModel", check=True).stdout
        first, _ = (Probe(cluster, name, "-l", "gpu=1").started() for name in "ab")
        first.finish()
        Client(cluster.home).wait(first.id)
        greedy = ("printenv CUDA_VISIBLE_DEVICES", "-v", 'CUDA_VISIBLE_DEVICES="0,1,2"')
        assert output(cluster, submit(cluster, *greedy, "-l", "gpu=2")) == "0,2\n"
        assert output(cluster, submit(cluster, *greedy)) == "\n"


def test_cgroups_are_reused_and_removed_at_exit(tmp_path):
    with Cluster(tmp_path, nodes=1) as cluster:
        if not cluster.has_cgroups():
            pytest.skip("the agent has no cgroups here")
        seen = {output(cluster, submit(cluster, "cat /proc/self/cgroup")) for _ in range(3)}
        assert len(seen) == 1
        roots = json.loads((cluster.agent_directory("node1") / "cgroups").read_text()).values()
        assert roots and all(map(os.path.isdir, roots))
    assert not any(map(os.path.isdir, roots))
