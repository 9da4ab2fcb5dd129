"""Limits, from the request to the report, on whichever host a job's programs run."""

import os
import re
from pathlib import Path

import pytest

from spooler.api import Client
from tests.cluster import Cluster, is_running
from tests.faults.jobs import Probe

HOG = "perl -e '$x = q(x) x 400e6; sleep 600'"  # Like all perl programs, it moves.
SETTINGS = '[master]\nscripts = 2\njob_memory = "100M"\njob_cpus = 0.5\n'
both_placements = pytest.mark.parametrize("placement", ["auto", "node"])


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("capped"), nodes=1, settings=SETTINGS)
    cluster.environment["CUDA_VISIBLE_DEVICES"] = "4,5"  # The agents offer these.
    with cluster:
        del cluster.environment["CUDA_VISIBLE_DEVICES"]
        yield cluster


def submit(cluster, script, *options, placement="auto"):
    argv = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "out.$JOB_ID", *options)
    env = {"BPSPOOL_PLACEMENT": placement}
    return int(cluster.run(*argv, input=f"#!/bin/sh\n{script}\n", env=env, check=True).stdout)


def output(cluster, job):
    Client(cluster.home).wait(job, timeout=60)
    return (cluster.folder / f"out.{job}").read_text()


@both_placements
def test_wall_time_ends_the_script_and_its_programs(capped, placement):
    script = """perl -e 'syswrite STDOUT, $$; sleep 600' & sleep 600"""
    job = submit(capped, script, "-l", "h_rt=2", placement=placement)
    assert not is_running(int(output(capped, job)))
    assert "ask for more time" in capped.bpspool("why", job).stdout
    assert re.search(r"failed +37 ", capped.run("qacct", "-j", job).stdout)


@both_placements
def test_out_of_memory_ends_the_whole_job_with_the_peak_and_the_request(capped, placement):
    rest = "sleep 600" if placement == "node" else "echo went on"
    job = submit(capped, f"{HOG}; {rest}", "-l", "h_vmem=60M", placement=placement)
    assert "went on" not in output(capped, job)
    report = r"out of memory on node1, at a peak of (\d+) MB; .* -l h_vmem=(\d+)M"
    peak, request = map(int, re.search(report, capped.bpspool("why", job).stdout).groups())
    assert 59 <= peak < request
    account = capped.run("qacct", "-j", job)
    assert re.search(r"failed +37 ", account.stdout) and re.search(report, account.stderr)
    assert float(re.search(r"maxvmem +([\d.]+)MB", account.stdout)[1]) >= 59


@both_placements
def test_program_gets_one_cpu_for_each_slot(capped, placement):
    script = """perl -e 'print `grep Cpus_allowed_list /proc/self/status`, `nproc`'"""
    told = output(capped, submit(capped, script, placement=placement))
    assert re.fullmatch(r"Cpus_allowed_list:\s+\d+\n1\n", told)


@both_placements
def test_each_gpu_goes_to_one_job_at_a_time(capped, placement):
    tell = """perl -e 'print $ENV{CUDA_VISIBLE_DEVICES} // "unset"'"""
    holders = [
        Probe(capped, f"{placement}{n}", "-l", "gpu=1", placement=placement, after=tell).started()
        for n in range(2)
    ]
    both = submit(capped, tell, "-l", "gpu=2", placement=placement)
    without = submit(capped, tell, "-p", "10", placement="node")  # The master may be full.
    assert output(capped, without) == ""
    assert Client(capped.home).job(both).started is None
    for holder in holders:
        holder.finish()
    assert output(capped, both) == "4,5"
    assert sorted(holder.output for holder in holders) == ["4", "5"]


def test_what_stays_on_the_master_has_low_priority_and_what_moves_has_not(capped):
    told = output(capped, submit(capped, "nice; perl -e 'print getpriority 0, 0'"))
    staying, moved = map(int, told.split())
    assert staying >= 10 and moved == os.nice(0)


def test_what_stays_on_the_master_is_held_to_the_memory_cap(capped):
    job = submit(capped, f"{HOG}; sleep 600", placement="master")
    output(capped, job)
    why = capped.bpspool("why", job).stdout
    assert "out of memory on" in why and "BPSPOOL_PLACEMENT=node" in why


def test_what_stays_on_the_master_is_held_to_the_cpu_cap(capped):
    told = output(capped, submit(capped, "cat /proc/self/cgroup"))
    if "bpspool-cells" not in told:
        pytest.skip("the agent has no cgroups here")
    groups = dict(line.split(":", 2)[1:] for line in told.splitlines())
    version1 = [(name, path) for name, path in groups.items() if "cpu" in name.split(",")]
    name, path = version1[0] if version1 else ("", groups[""])
    quota = Path(f"/sys/fs/cgroup/{name}{path}", "cpu.cfs_quota_us" if name else "cpu.max")
    assert quota.read_text().split()[0] == "50000"


def test_job_waits_for_room_on_a_full_master_and_why_says_so(capped):
    fillers = [Probe(capped, f"filler{n}").started() for n in range(2)]
    job = submit(capped, "echo ${BPSPOOL_AGENT##*/}")
    why = capped.bpspool("why", job).stdout
    assert "the master is full (master.scripts is 2)" in why and "raise master.scripts" in why
    for filler in fillers:
        filler.finish()
    assert output(capped, job) == "agent\n"


def test_programs_of_an_elastic_job_get_their_own_gpus_and_a_scripts_choice_is_among_those(capped):
    script = """tell() { perl -le 'open F, ">$ARGV[0]"; 1 until -e $ARGV[1];
            print $ENV{CUDA_VISIBLE_DEVICES}' "$@"; }
        export CUDA_VISIBLE_DEVICES=0; tell a b & tell b a & wait
        CUDA_VISIBLE_DEVICES= tell a a; CUDA_VISIBLE_DEVICES=1 tell a a >/dev/null"""
    done = capped.bpspool("run", "--gpus", 1, "bash", "-c", script, check=True)
    assert sorted(done.stdout.splitlines()) == ["", "4", "5"]
    assert done.stderr.count("CUDA_VISIBLE_DEVICES=1 names a GPU that it was not granted") == 1
