"""What qsub does where Grid Engine is silent, or at fault."""

import signal
import subprocess

import pytest

from tests.cluster import Cluster


@pytest.fixture
def qsub(cluster, tmp_path):
    def run(*arguments, **options):
        return cluster.run("qsub", "-cwd", *arguments, cwd=tmp_path, **options)

    return run


@pytest.fixture
def output(qsub, tmp_path):
    """Runs a job to its end, and gives what it wrote."""

    def run(*arguments, **options):
        done = qsub("-sync", "y", "-j", "y", "-o", "out", *arguments, **options)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "out").read_text()

    return run


@pytest.fixture
def held(cluster, qsub):
    """Submits a job that never starts, and is deleted after the test."""
    jobs = []

    def run(*arguments, **options):
        done = qsub("-h", "-terse", *arguments, **options)
        assert done.returncode == 0, done.stderr
        jobs.append(done.stdout.strip().partition(".")[0])
        return done

    yield run
    cluster.run("qdel", *jobs)


def test_script_saved_on_windows_runs(output, tmp_path):
    script = b"\xef\xbb\xbf#!/bin/sh\r\n#$ -N dos\r\necho $JOB_NAME\r\n"
    (tmp_path / "job.sh").write_bytes(script)
    assert output("job.sh") == "dos\n"


@pytest.mark.parametrize(
    ("name", "stem"), [("1st-run", "1st-run"), ("a/b c", "a_b_c"), ("..", "_")]
)
def test_odd_name_gets_a_safe_output_file(qsub, tmp_path, name, stem):
    job = qsub("-sync", "y", "-terse", "-N", name, input='echo "$JOB_NAME"').stdout.strip()
    assert (tmp_path / f"{stem}.o{job}").read_text() == f"{name}\n"


def test_job_whose_name_starts_with_a_digit_is_found_by_it(cluster, held, tmp_path):
    (tmp_path / "01_prep.sh").write_text("true\n")
    job = held("01_prep.sh").stdout.strip()
    assert cluster.run("qdel", "01_prep.sh").stdout.endswith(f"has deleted job {job}\n")


def test_every_byte_of_the_environment_arrives(cluster, tmp_path):
    (tmp_path / "job.sh").write_text('#!/bin/bash\ngreet\nprintf %s "$ODD" "$BEATEN"\n')
    submit = r"""greet() { echo hello; }; export -f greet; export ODD=$'a\nb\xff' BEATEN=no
        qsub -cwd -sync y -o out -v BEATEN=yes -V job.sh"""
    cluster.run("bash", "-c", submit, cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == b"hello\na\nb\xffyes"


def test_commas_and_spaces_stay_whole(qsub, tmp_path):
    place = tmp_path / "a,b c"
    place.mkdir()
    script = '#$ -o "my,log 1:2" -j y\n#$ -v TWO="c,d"\necho $LIST $TWO >&2'
    qsub("-sync", "y", "-wd", str(place), "-v", 'LIST="a,b"', input=script)
    assert (place / "my,log 1:2").read_text() == "a,b c,d\n"


def test_whole_environment_leaves_the_parents_grant_behind(qsub, tmp_path):
    (tmp_path / "child.sh").write_text('echo "$NSLOTS ${PE-none} $TMPDIR"\n')
    parent = 'echo "$TMPDIR" > scratch; qsub -cwd -V -sync y -o child child.sh'
    qsub("-sync", "y", "-pe", "smp", "2", input=parent)
    slots, environment, scratch = (tmp_path / "child").read_text().split()
    assert (slots, environment) == ("1", "none")
    assert scratch != (tmp_path / "scratch").read_text().strip()


def test_chosen_interpreter_beats_the_first_line(output):
    assert output("-S", "/bin/bash", input="#!/bin/false\necho ${BASH_VERSION:+bash}") == "bash\n"


def test_soft_time_limit_sends_usr1(output):
    script = 'trap "echo warned; exit 0" USR1; sleep 60 & wait'
    assert "warned\n" in output("-l", "s_rt=1", input=script)


def test_repeated_option_leaves_terse_output_clean(held):
    assert held("-N", "a", "-N", "b", input="true").stdout.strip().isdigit()


def test_array_of_a_million_is_accepted(held):
    assert held("-t", "1:1000000", input="true").stdout.endswith(".1-1000000:1\n")


def test_terse_id_of_an_array_serves_as_a_dependency(cluster, held):
    array = held("-t", "1-3", input="true").stdout.strip()
    job = held("-hold_jid", array, input="true").stdout.strip()
    listed = f"jid_predecessor_list:       {array.partition('.')[0]}"
    assert listed in cluster.run("qstat", "-j", job).stdout


@pytest.mark.parametrize(
    ("arguments", "script", "advice"),
    [
        (["-o", "absent/out"], "true", "/absent; make it"),
        (["-l", "gpu=99"], "true", "99 GPUs"),
        (["-pe", "smp", "99"], "true", "no known node"),
        ([], "#!/bin/sh\n#PBS -N x\ntrue", "STDIN:2: this is Grid Engine's qsub"),
    ],
)
def test_doubtful_job_is_taken_with_a_hint(held, arguments, script, advice):
    stderr = held(*arguments, input=script).stderr
    assert stderr.startswith("hint: ") and advice in stderr


@pytest.mark.parametrize(
    ("arguments", "script", "cause"),
    [
        (["-@", "absent"], "true", "absent: No such file"),
        (["-ckpt", "blcr"], "true", "-ckpt is not supported"),
        ([], "true\n#$ -l mem_free=4 G", 'STDIN:2: "G" is no option'),
        (["-l", "mem_free=4 G"], "true", "a size has no space in it"),
    ],
)
def test_refusal_names_its_cause(qsub, arguments, script, cause):
    done = qsub(*arguments, input=script)
    assert done.returncode and not done.stdout and cause in done.stderr


def test_option_file_that_includes_itself_is_refused(qsub, tmp_path):
    (tmp_path / "options").write_text("-@ options\n")
    assert "is there a loop?" in qsub("-@", "options", input="true").stderr


@pytest.fixture
def waiter(cluster, tmp_path):
    """A `qsub -sync y` whose job is held, and that job."""
    argv = ["qsub", "-h", "-sync", "y", "-terse", "-b", "y", "true"]
    with cluster.start(*argv, stdout=subprocess.PIPE) as qsub:
        yield qsub, qsub.stdout.readline().strip()
        qsub.kill()


def test_sync_fails_when_its_job_is_deleted(cluster, waiter):
    qsub, job = waiter
    cluster.run("qdel", job)
    assert qsub.wait() == 1
    assert cluster.run("qacct", "-j", job).returncode == 0


def test_interrupting_sync_deletes_its_job(cluster, waiter):
    qsub, job = waiter
    qsub.send_signal(signal.SIGTERM)
    assert qsub.wait() == 1
    assert cluster.run("qstat", "-j", job).returncode == 1


def test_sync_outlasts_a_killed_spooler_and_makes_one_job(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with Cluster(tmp_path, nodes=1) as cluster:
        qsub = cluster.start("qsub", "-cwd", "-h", "-sync", "y", **pipes)
        qsub.stdin.write("echo ran")
        qsub.stdin.close()
        assert qsub.stdout.readline() == 'Your job 1 ("STDIN") has been submitted\n'
        cluster.kill()
        cluster.up()
        cluster.run("qrls", "1")
        assert (qsub.stdout.read(), qsub.wait()) == ("Job 1 exited with exit code 0.\n", 0)
    assert [file.name for file in tmp_path.glob("STDIN.o*")] == ["STDIN.o1"]


def test_sync_says_when_its_job_waits_for_a_repair(cluster):
    argv = ["qsub", "-sync", "y", "-o", "/dev/null", "-j", "y", "-b", "y", "exit 100"]
    with cluster.start(*argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as qsub:
        advice = qsub.stderr.readline()
        qsub.terminate()
    assert "waits in the state Eqw" in advice and "qmod -cj" in advice


def test_soft_request_prefers_a_node_and_demands_none(output):
    script = "cut -d ' ' -f 1 $PE_HOSTFILE"
    assert (
        output("-pe", "smp", "1", "-soft", "-l", "h=node3,arch=nosuch", input=script) == "node3\n"
    )
