"""srun and salloc."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cluster import Cluster, eventually, is_running
from tests.dialects.slurm.user import LINGER, SlurmUser

RANKS = Path(__file__).parents[1] / "parallel/ranks.c"


def test_each_task_has_its_rank_a_label_and_all_of_the_input(slurm):
    line = "echo $SLURM_NODEID.$SLURM_LOCALID/$SLURM_NTASKS $(wc -c)"
    found = slurm.lines("srun", "-l", "-N2", "-n3", "sh", "-c", line, input="x" * 300_000)
    assert sorted(found) == ["0: 0.0/3 300000", "1: 0.1/3 300000", "2: 1.0/3 300000"]


def test_each_task_can_have_a_file_of_its_own(slurm):
    (slurm.folder / "0.1").write_text("old")
    slurm.lines("srun", "-n2", "-o", "%s.%t", slurm.script("here.sh", "echo $SLURM_PROCID >&2"))
    assert [slurm.read("0.0"), slurm.read("0.1")] == ["0\n", "1\n"]


@pytest.mark.parametrize(
    ("argv", "status"),
    [
        (("-n3", "sh", "-c", "exit $((SLURM_PROCID == 1 ? 7 : SLURM_PROCID))"), 7),
        (("sh", "-c", "kill -KILL $$"), 137),
        (("nosuch-program",), 2),
        (("-n2", "-K", "sh", "-c", "[ $SLURM_PROCID = 0 ] && exit 3; sleep 600"), 3),
    ],
)
def test_srun_ends_with_the_highest_status(slurm, argv, status):
    assert slurm.run("srun", *argv).returncode == status


def test_a_step_is_held_to_its_own_memory_and_the_job_goes_on(slurm):
    hold = "perl -e 'vec($x, 30 << 20, 8) = 1; $x =~ tr/\\0/x/; sleep shift'"
    script = slurm.script(
        "job.sh",
        f"srun -n1 --mem=50 {hold} 1; echo $?",
        f"srun -n2 --mem=50 {hold} 600; echo $?",
        "srun --mem=301 true; echo $?",
    )
    job = slurm.submit("-N1", "-n2", "--mem=300", "-o", "out", "-e", "err", script)
    rows = slurm.accounts(job, "JobID,State,ExitCode")
    assert rows[2:] == ["J.0|COMPLETED|0:0", "J.1|OUT_OF_MEMORY|0:125"]
    assert slurm.read("out").split() == ["0", "1", "1"]
    assert "Out Of Memory" in slurm.read("err")
    assert "Memory specification can not be satisfied" in slurm.read("err")


def test_a_step_waits_for_memory_and_names_what_it_ignores(slurm):
    script = slurm.script(
        "job.sh",
        f"srun -n1 --mem=200 sh -c '{LINGER}' & until [ -e started ]; do sleep 0.05; done",
        "srun -n1 --mem=200 -I true",
        "srun -n1 -C nosuch true",
        "srun -n1 --mem=100 -d singleton printenv SLURM_MEM_PER_NODE; touch go; wait",
    )
    busy, lacking, hint, size = slurm.output_of("-N1", "-n2", "--mem=300", script)
    assert busy.endswith("Requested nodes are busy") and lacking.endswith("is not available")
    assert hint.startswith("hint: --dependency is for a new job") and size == "100"


def test_sacct_lists_each_step(slurm):
    lines = ("srun true", "srun -n1 -J second false", "srun -n3 true", "exit 0")
    job = slurm.submit("-n2", "-o", "out", slurm.script("job.sh", *lines))
    assert slurm.accounts(job, "JobID,JobName,State,NTasks") == [
        "J|job.sh|COMPLETED|",
        "J.batch|batch|COMPLETED|1",
        "J.0|true|COMPLETED|2",
        "J.1|second|FAILED|1",
    ]
    assert "More processors requested than permitted" in slurm.read("out")


def test_a_step_waits_for_cpus_and_gets_those_of_an_srun_that_is_killed(slurm):
    lines = (
        "srun sh -c 'echo $$ > pid; exec sleep 600' & first=$!",
        "until [ -s pid ]; do sleep 0.05; done",
        "srun touch ran 2> told &",
        "until [ -s told ]; do sleep 0.05; done",
        "ls ran 2> /dev/null; kill -KILL $first; wait 2> /dev/null; ls ran",
    )
    assert slurm.output_of("-e", "/dev/null", slurm.script("job.sh", *lines)) == ["ran"]


def test_signals_reach_the_steps_or_the_script_alone(slurm):
    traps = 'for s in USR1 USR2; do trap "echo $0 $s >> log" $s; done'
    slurm.script("step", traps, LINGER)
    slurm.script("job", traps.replace("$0", "script"), "srun ./step &", "until wait; do :; done")
    job = slurm.submit("job")
    slurm.await_file("started")
    for options, line in ((("-s", "USR1"), "./step USR1"), (("-b", "-s", "USR2"), "script USR2")):
        slurm.lines("scancel", *options, job)
        eventually(lambda line=line: line in slurm.read("log"))
    (slurm.folder / "go").touch()
    assert slurm.accounts(job, "State", "-X") == ["COMPLETED"]
    assert slurm.read("log").splitlines() == ["./step USR1", "script USR2"]


def test_a_step_may_tidy_up_after_a_cancel_has_ended_its_script(slurm):
    slurm.script("step", "trap 'sleep 0.3; touch saved; exit' TERM", LINGER)
    job = slurm.submit("--wrap", "srun ./step; touch survived")
    slurm.await_file("started")
    slurm.lines("scancel", job)
    slurm.accounts(job, "State")
    assert [(slurm.folder / name).exists() for name in ("saved", "survived")] == [True, False]


def test_what_a_task_leaves_running_is_ended(slurm):
    job = slurm.submit("--wrap", f"srun sh -c 'sleep 600 & echo $! > pid'; {LINGER}")
    slurm.await_file("started")
    eventually(lambda: not is_running(int(slurm.read("pid"))))
    assert slurm.queue(job, "%t") == ["R"]


def test_salloc_runs_its_command_here_and_holds_cpus_for_its_steps(slurm):
    line = "squeue -h -j $SLURM_JOB_ID -o '%j %T %C'; srun printenv SLURM_NTASKS; exit 3"
    done = slurm.run("salloc", "-n2", "-J", "mine", "sh", "-c", line)
    assert (done.returncode, done.stdout.splitlines()) == (3, ["mine RUNNING 2", "2", "2"])
    assert "salloc: Granted job allocation" in done.stderr


def test_a_step_runs_once_and_gets_its_signals_across_a_restart(tmp_path, commands):
    with Cluster(tmp_path, nodes=1) as cluster:
        slurm = SlurmUser(cluster, commands, tmp_path)
        slurm.script("step", "trap 'echo signal >> log' USR1", "echo start >> log", LINGER)
        job = slurm.submit("--wrap", "srun ./step")
        slurm.await_file("started")
        for count in (1, 2):
            slurm.lines("scancel", "-s", "USR1", job)
            eventually(lambda count=count: slurm.read("log").count("signal") >= count)
            if count == 1:
                cluster.kill()
                cluster.up()
        (tmp_path / "go").touch()
        assert slurm.accounts(job, "JobID,State")[2:] == ["J.0|COMPLETED"]
        assert slurm.read("log").split() == ["start", "signal", "signal"]


def build(slurm, mpi):
    if not shutil.which(f"mpicc.{mpi}"):
        pytest.skip(f"{mpi} is not installed")
    subprocess.run([f"mpicc.{mpi}", "-o", slurm.folder / "ranks", RANKS], check=True)


def sums(lines):
    return [line.rpartition(":")[2] for line in lines]


def test_srun_and_mpirun_start_one_job_of_mpich(slurm):
    build(slurm, "mpich")
    found = slurm.output_of("-N2", "-n4", "--wrap", "srun ./ranks && mpirun.mpich ./ranks")
    assert sums(found) == ["6"] * 8


def test_ranks_do_not_wait_for_one_that_has_gone(slurm):
    build(slurm, "mpich")
    done = slurm.run("srun", "-n2", "sh", "-c", "[ $SLURM_PROCID = 1 ] && exit 4; exec ./ranks")
    assert done.returncode == 4


def test_open_mpi_runs_under_mpirun_and_never_as_separate_ranks(slurm):
    build(slurm, "openmpi")
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    line = "mpirun.openmpi ./ranks && ! srun ./ranks"
    found = slurm.output_of("-n2", "-c2", "-e", "/dev/null", "--wrap", line, env=as_root)
    assert sums(found) == ["1", "1"]
