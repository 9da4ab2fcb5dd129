"""sbatch, and the commands that list and change its jobs."""

import os

import pytest

from tests.cluster import Cluster, eventually
from tests.dialects.slurm.user import LINGER, SlurmUser

REPORT = 'for name; do echo "${!name-unset}"; done'


def test_only_slurms_dialect_and_its_jobs_have_its_commands(cluster, slurm):
    assert not (cluster.folder / "bin/sbatch").exists()
    assert slurm.output_of("--wrap", "command -v sbatch")[0].endswith("/commands/slurm/sbatch")
    look = 'ls "${PATH%%:*}"'
    assert "sbatch" not in cluster.bpspool("run", "sh", "-c", look, check=True).stdout


def test_qsub_says_which_command_reads_sbatch_lines(slurm):
    script = slurm.script("job.sh", "#SBATCH -t 5", "true")
    assert "--dialect slurm" in slurm.run("qsub", "-verify", script).stderr


def test_the_command_line_beats_variables_which_beat_directives(slurm):
    script = slurm.script(
        "job.sh",
        '#SBATCH -H -J "two words" -t 10  # A remark.',
        "#SBATCH -A lab -q long",
        "true",
        "#SBATCH -c 2",
    )
    done = slurm.run(
        "sbatch", "-q", "short", script, env={"SBATCH_TIMELIMIT": "20", "SBATCH_QOS": "x"}
    )
    slurm.jobs.append(job := done.stdout.removeprefix("Submitted batch job ").strip())
    assert slurm.queue(job, "%j|%l|%a|%q|%C|%t|%r") == [
        "two words|20:00|lab|short|1|PD|JobHeldUser"
    ]
    assert "job.sh:5: this line follows the first command" in done.stderr


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("--nosuch", 255, "unrecognized option '--nosuch'"),
        ("--reboot", 255, "job.sh:2: --reboot is not supported"),
        ("-J a b", 255, "Invalid directive found in batch script: b"),
        ("--mem=1.5G", 255, "Invalid --mem specification"),
        ("--exclusive=no", 255, "Invalid --exclusive specification"),
        ("-p nosuch", 1, "invalid partition specified: nosuch"),
        ("-c 5", 1, "5 slots on one node"),
        ("--gres=gpu:1", 1, "Invalid generic resource (gres) specification"),
        ("-C fast", 1, "Invalid feature specification"),
        ("-d afterok:99999999", 1, "Job dependency problem"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(slurm, line, status, said):
    done = slurm.run("sbatch", slurm.script("job.sh", f"#SBATCH {line}", "true"))
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr


def test_a_job_is_told_what_it_has_and_nothing_of_an_outer_job(slurm):
    names = "NTASKS CPUS_PER_TASK NNODES TASKS_PER_NODE JOB_CPUS_PER_NODE MEM_PER_NODE MEM_PER_CPU"
    argv = ("-n", 4, "-c", 2, "--mem=1G", slurm.script("job.sh", REPORT))
    found = slurm.output_of(
        *argv, *(f"SLURM_{n}" for n in names.split()), env={"SLURM_MEM_PER_CPU": "7"}
    )
    assert found == ["4", "2", "2", "2(x2)", "4(x2)", "1024", "unset"]


def test_export_chooses_the_variables(slurm):
    argv = ("--export=ONE,THREE=x=y", slurm.script("job.sh", REPORT), "ONE", "TWO", "THREE")
    assert slurm.output_of(*argv, env={"ONE": "a b", "TWO": "2"}) == ["a b", "unset", "x=y"]


@pytest.mark.parametrize(("first", "export"), [("#!/bin/bash -l", "ALL"), ("#!/bin/sh", "NONE")])
def test_a_script_that_reads_the_profiles_still_finds_its_own_srun(slurm, first, export):
    (slurm.folder / "job.sh").write_text(f'{first}\necho "$1 $(command -v srun)"\n')
    word, found = slurm.output_of(f"--export={export}", "job.sh", "word")[-1].split()
    assert word == "word" and found.endswith("/commands/slurm/srun")


def test_a_scripts_heavy_program_moves(slurm):
    job = slurm.submit("--wrap", "echo a | sort")
    slurm.accounts(job, "State")
    programs = slurm.cluster.ask("trace", job)["programs"]
    assert [each["host"][:4] for each in programs if each["argv"] == ["sort"]] == ["node"]


def test_each_task_of_an_array_has_its_own_id_file_and_row(slurm):
    line = "echo $SLURM_JOB_ID; exit $SLURM_ARRAY_TASK_ID"
    done = slurm.run("sbatch", "--parsable", "-W", "--array=0,2", "--wrap", line)
    job = done.stdout.strip()
    own = [slurm.read(f"slurm-{job}_{task}.out").strip() for task in (0, 2)]
    rows = slurm.accounts(job, "JobID,State,ExitCode,JobIDRaw", "-X")
    assert (done.returncode, rows) == (
        2,
        [f"J_0|COMPLETED|0:0|{own[0]}", f"J_2|FAILED|2:0|{own[1]}"],
    )
    assert slurm.queue(own[1], "%i %r", "-t", "all") == [f"{job}_2 NonZeroExitCode"]


def test_tasks_that_wait_share_a_row_and_can_be_cancelled_apart(slurm):
    job = slurm.submit("--array=1-6%1", "--wrap", LINGER)
    slurm.await_file("started")
    slurm.lines("scancel", f"{job}_[3-4]")
    assert slurm.queue(job, "%i %t %r") == [
        f"{job}_1 R None",
        f"{job}_[2,5-6%1] PD JobArrayTaskLimit",
    ]
    assert slurm.queue(job, "%K", "-r") == ["1", "2", "5", "6"]


def test_dependencies_follow_the_outcome(slurm):
    bad, never = slurm.submit("-H", "--wrap", "false"), slurm.submit("-H", "--wrap", "true")
    stuck = slurm.submit("-d", f"afterok:{bad}", "--wrap", "true")
    either = slurm.submit("-d", f"afterok:{never}?afternotok:{bad}", "--wrap", "true")
    slurm.lines("scontrol", "release", bad)
    assert slurm.accounts(either, "State", "-X") == ["COMPLETED"]
    assert slurm.queue(stuck, "%R %E") == [f"(DependencyNeverSatisfied) afterok:{bad}(failed)"]


def test_a_cancelled_job_gets_term_and_its_output_says_why(slurm):
    job = slurm.submit("-o", "out", slurm.script("job.sh", "trap 'echo tidied; exit' TERM", LINGER))
    slurm.await_file("started")
    slurm.lines("scancel", job)
    assert slurm.accounts(job, "State", "-X") == [f"CANCELLED by {os.getuid()}"]
    assert "tidied" in slurm.read("out") and f"*** JOB {job} ON node" in slurm.read("out")


def test_an_empty_filter_cancels_nothing(slurm):
    job = slurm.submit("-H", "--wrap", "true")
    assert slurm.run("scancel", "-u", "").returncode == 1
    assert slurm.queue(job, "%t") == ["PD"]


def test_a_job_whose_output_cannot_be_written_fails(slurm):
    done = slurm.run("sbatch", "-W", "-o", "nosuch/out", "--wrap", "true")
    assert done.returncode == 1 and "cannot write" in done.stderr


def test_a_requeued_job_runs_again_under_its_id(slurm):
    job = slurm.submit("--wrap", f'[ -n "$SLURM_RESTART_COUNT" ] || {{ {LINGER}; }}')
    slurm.await_file("started")
    slurm.lines("scontrol", "requeue", job)
    assert slurm.accounts(job, "State", "-XD") == ["REQUEUED", "COMPLETED"]


def test_scontrol_changes_a_job_that_waits_or_runs(slurm):
    job = slurm.submit("-H", "-t", 30, "--wrap", LINGER)
    slurm.lines(
        "scontrol", "update", f"JobId={job}", "JobName=new", "TimeLimit-=10", "CPUsPerTask=2"
    )
    slurm.lines("scontrol", "release", job)
    slurm.await_file("started")
    slurm.lines("scontrol", "update", f"job={job}", "timelimit+=25")
    assert "only TimeLimit" in slurm.run("scontrol", "update", f"job={job}", "Comment+=x").stderr
    (shown,) = slurm.lines("scontrol", "-o", "show", "job", job)
    assert {"JobName=new", "TimeLimit=00:45:00", "NumCPUs=2", "JobState=RUNNING"} <= set(
        shown.split()
    )


def test_columns_have_slurms_widths(slurm):
    job = slurm.submit("-H", "-J", "a-rather-long-name", "--wrap", "true")
    assert slurm.lines("squeue", "-j", job, "-O", "name:8,state:.9|") == [
        "NAME        STATE|",
        "a-rather  PENDING|",
    ]
    assert slurm.lines("sacct", "-j", job, "-o", "jobname,state%-8") == [
        "   JobName State    ",
        "---------- -------- ",
        "a-rather-+ PENDING  ",
    ]


def test_every_column_can_be_shown_for_any_dialects_job(slurm):
    ended = slurm.submit("-W", "--wrap", "srun true")
    slurm.jobs += slurm.lines("qsub", "-terse", "-h", "-b", "y", "true")
    jobs = f"{ended},{slurm.jobs[-1]}"
    assert len(slurm.lines("squeue", "-t", "all", "-j", jobs, "-o", "%all")) == 3
    assert len(slurm.lines("sacct", "-P", "-j", jobs, "-o", "ALL")) == 5
    assert len(slurm.lines("scontrol", "-o", "show", "job", jobs)) == 2
    assert len(slurm.lines("sinfo", "-N", "-o", "%all")) == 4


def test_a_site_sets_partitions_and_features(tmp_path, commands):
    settings = """
        queues.gpu = { hosts = ["node2"], run_time = "1h" }
        policy.nodes.node2.attributes = { Features = ["fast", "a-1"], GpuModel = "RTX A1000" }
        slurm = { default_partition = "gpu", map_unknown_partitions = true }
    """
    with Cluster(tmp_path, nodes=2, slots=2, settings=settings) as cluster:
        slurm = SlurmUser(cluster, commands, tmp_path)
        assert slurm.lines("sinfo", "-ho", "%P %l %D %C %N") == [
            "all.q infinite 2 0/4/0/4 node[1-2]",
            "gpu* 1:00:00 1 0/2/0/2 node2",
        ]
        where = ("--wrap", "echo $SLURM_JOB_PARTITION $SLURM_JOB_NODELIST")
        assert slurm.output_of("-p", "elsewhere", *where) == ["gpu node2"]
        assert slurm.output_of("-p", "all.q", "-C", "slow|fast&a-1", *where) == ["all.q node2"]
        for kind, status in (("rtx_a1000", 0), ("a100", 1)):
            assert slurm.run("sbatch", "--test-only", f"-G{kind}:0", *where).returncode == status
        slurm.lines("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=fan")
        eventually(lambda: slurm.lines("sinfo", "-hR", "-o", "%N %t %E") == ["node1 drain fan"])
