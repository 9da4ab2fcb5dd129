"""Reading a site's options and allocations, and finding its commands."""

import os
import re
import shlex
from math import inf
from pathlib import Path

import pytest

from nodeagent.process.hardware import Hardware
from nodeagent.protocol.allocation import Allocation
from nodeagent.protocol.attempt import AttemptId, Permit, Share, User
from spooler.admin.link import make_links
from spooler.model.pilot import Bounds
from spooler.model.refusal import Refusal
from spooler.provision.site_scheduler import SiteError, run
from spooler.provision.sites import SCHEDULERS, find_access

GB = 1 << 30


def parsed(line):
    name, *words = shlex.split(line)
    return SCHEDULERS[name], SCHEDULERS[name].options(words)


@pytest.mark.parametrize(
    ("line", "bounds"),
    [
        ("slurm", Bounds(None, None, 0, inf)),
        ("slurm -p debug -c 2 -t 10", Bounds(2, None, 0, 600)),
        ("slurm -Hc4 -n2 --mem-per-cpu=1G --time 1-2", Bounds(8, 8 * GB, 0, 26 * 3600)),
        ("slurm -N 1 --mem 2048 -t 1:30 --gres=gpu:2", Bounds(None, 2 * GB, None, 90)),
        ("slurm --exclusive -c 2 -t 1:00:00", Bounds(None, None, None, 3600)),
        ("slurm -G 1 -t 0 --mem=0", Bounds(None, None, None, inf)),
        ("gridengine -q long.q -cwd", Bounds(1, None, 0, inf)),
        ("gridengine -pe smp 2-4 -l h_vmem=1G,h_rt=1::", Bounds(4, 4 * GB, 0, 3600)),
        ("gridengine -pe smp 2- -l gpu=1 -soft -l h_rt=5", Bounds(None, None, None, inf)),
        ("gridengine -binding set linear:1 -l mem_free=2g -l s_rt=50", Bounds(1, 2 * 10**9, 0, 50)),
    ],
)
def test_options_bound_what_a_pilot_can_be(line, bounds):
    site, options = parsed(line)
    assert site.bounds(options) == bounds


def test_the_options_of_the_page_on_pilots_are_read():
    page = (Path(__file__).parents[2] / "docs/how-to/pilots.md").read_text()
    lines = re.findall(r"(?m)^    bpspool pilot add (\w+) --( [^#\n]*)", page)
    bounds = [site.bounds(options) for site, options in map(parsed, map("".join, lines))]
    assert bounds == [Bounds(16, 64 * GB, 0, 4 * 3600), Bounds(16, None, 0, 4 * 3600)]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("slurm -N 2", "-N 2"),
        ("slurm --nodes=1-4", "--nodes 1-4"),
        ("slurm -c 1 : -c 2", "heterogeneous"),
        ("slurm --array=1-3", "--array"),
        ("slurm -HW", "-W"),
        ("slurm --exclusive train.sh", "'train.sh' is not an option"),
        ("slurm -p", "-p needs a value"),
        ("gridengine -t 1-3", "-t"),
        ("gridengine -sync y", "-sync y"),
        ("gridengine -cwd train.sh", "'train.sh' is not an option"),
        ("slurm -Q", "hides the pilot's job id"),
        ("gridengine -pe smp", "-pe lacks a value"),
    ],
)
def test_what_a_pilot_cannot_take_is_refused_by_name(line, named):
    with pytest.raises(Refusal, match=named):
        parsed(line)


@pytest.mark.parametrize(
    ("line", "variables", "allocation"),
    [
        ("slurm", "SLURM_CPUS_ON_NODE=4 SLURM_MEM_PER_CPU=1024", Allocation(4, 4 * GB)),
        ("slurm", "SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=0,1", Allocation(1, 0, ("0", "1"))),
        ("slurm", "CUDA_VISIBLE_DEVICES=0,1", Allocation(1)),
        ("gridengine -l mem_free=1G", "NSLOTS=3 'SGE_HGR_gpu=gpu1'", Allocation(3, 3 * GB, ("1",))),
    ],
)
def test_the_allocation_is_read_from_the_sites_variables(line, variables, allocation):
    site, options = parsed(line)
    given = dict(word.split("=") for word in shlex.split(variables))
    assert site.allocation(given, options) == allocation


@pytest.mark.parametrize("name", SCHEDULERS)
def test_an_allocation_of_several_hosts_is_refused(name):
    with pytest.raises(Refusal, match="a pilot is one node"):
        SCHEDULERS[name].allocation({"SLURM_JOB_NUM_NODES": "2", "NHOSTS": "2"}, [])


def test_jobs_get_the_allocations_gpus_and_are_pinned_only_within_a_cpuset():
    cpus = sorted(os.sched_getaffinity(0))
    permit = Permit(AttemptId(1, 0, 1), User("a", 1, 1), (Share("n", (0,), gpus=(0,)),))
    loose = Hardware("n", 1, Allocation(1, GB, ("5",)))
    assert (loose.machine.cpus, loose.machine.memory, loose.machine.gpus) == (1, GB, 1)
    assert loose.share_variables(permit)[b"CUDA_VISIBLE_DEVICES"] == b"5"
    assert loose.limits(permit).cpus == ()
    confined = Hardware("n", len(cpus), Allocation(len(cpus)))
    assert len(confined.limits(permit).cpus) == (len(cpus) > 1)


def test_the_sites_commands_are_found_behind_ours_and_run_without_a_shell(tmp_path):
    make_links(tmp_path / "ours", "gridengine")
    (tmp_path / "site").mkdir()
    environment = {b"PATH": b"ours:site", b"JOB_ID": b"7", b"SGE_CELL": b"cell"}
    with pytest.raises(Refusal, match="Grid Engine's own qsub is not on PATH"):
        find_access(SCHEDULERS["gridengine"], environment, bytes(tmp_path))
    for name in ("qsub", "qstat", "qdel"):
        (tmp_path / "site" / name).write_text(
            '#!/bin/sh\necho "$1" $JOB_ID $SGE_CELL "${PATH##*/}"; printf "\\033[2J\\n"; exit 1\n'
        )
        (tmp_path / "site" / name).chmod(0o755)
    access = find_access(SCHEDULERS["gridengine"], environment, bytes(tmp_path))
    with pytest.raises(SiteError) as raised:
        run(access, "qsub", "$(x); y")
    assert str(raised.value) == "$(x); y cell ours; ?[2J"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("add lsf", "choose slurm or gridengine"),
        ("add slurm -p debug", "put the site's options after --"),
        ("add slurm --idle soon", "--idle"),
        ("remove nothing", "there is no source"),
    ],
)
def test_a_bad_command_gets_one_line(cluster, words, complaint):
    done = cluster.bpspool("pilot", *words.split())
    assert done.returncode and complaint in done.stderr and done.stderr.count("\n") == 1


def test_a_switch_that_we_do_not_know_is_left_to_sbatch():
    slurm = SCHEDULERS["slurm"]
    assert slurm.bounds(slurm.options(["--newer", "-c", "2", "--newest"])).slots == 2
