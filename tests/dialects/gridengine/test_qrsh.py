"""qrsh and qlogin: streams, terminals, and tasks inside a grant."""

import pytest


def test_large_input_arrives(cluster):
    assert cluster.run("qrsh", "-now", "n", "wc -c", input="x" * 2_000_000).stdout == "2000000\n"


def test_nostdin_gives_no_input(cluster):
    done = cluster.run("qrsh", "-now", "n", "-nostdin", "wc -c", input="unread")
    assert (done.stdout, done.returncode) == ("0\n", 0)


def test_noshell_keeps_words_as_they_are(cluster):
    assert cluster.run("qrsh", "-now", "n", "-noshell", "echo", "$HOME").stdout == "$HOME\n"


def test_pty_gives_a_terminal(cluster):
    assert "/dev/pts/" in cluster.run("qrsh", "-now", "n", "-pty", "y", "tty").stdout


def test_qlogin_gives_a_shell_with_a_terminal(cluster):
    done = cluster.run("qlogin", "-now", "n", input='echo "$JOB_NAME on $(tty)"; exit 3\n')
    assert "QLOGIN on /dev/pts/" in done.stdout
    assert done.returncode == 3


@pytest.fixture
def in_job(cluster, tmp_path):
    def run(environment, script):
        options = ["-cwd", "-sync", "y", "-j", "y", "-o", "out", "-pe", environment, "2"]
        first_host = 'read host rest < "$PE_HOSTFILE"\n'
        cluster.run("qsub", *options, cwd=tmp_path, input=first_host + script)
        return (tmp_path / "out").read_text()

    return run


def test_inherit_joins_its_arguments_for_a_shell(in_job, tmp_path):
    launch = """cd /; echo unread | WORD=given $SGE_ROOT/bin/$ARC/qrsh -inherit -nostdin -V $host \
        A=set ';' echo '$A $WORD;' cat ';' pwd ';' exit 5; echo $?"""
    assert in_job("mpi", launch) == f"set given\n{tmp_path}\n5\n"


def test_inherit_stays_inside_the_grant(in_job):
    written = in_job("smp", "qrsh -inherit master echo ran; echo $?")
    assert "didn't accept task" in written and written.endswith("\n1\n")


def test_control_slaves_and_job_is_first_task_take_effect(cluster, in_job, tmp_path):
    loose = cluster.run("qconf", "-sp", "smp").stdout.replace("smp", "loose")
    (tmp_path / "loose").write_text(loose.replace("TRUE", "FALSE"))
    cluster.run("qconf", "-Ap", "loose", cwd=tmp_path)
    cluster.run("qconf", "-aattr", "queue", "pe_list", "loose", "all.q")
    try:
        roles = "qstat -g t -pe $PE | grep -c SLAVE; echo $NSLOTS"
        written = in_job("loose", f"qrsh -inherit $host true; {roles}")
        assert "has control_slaves FALSE" in written
        slaves, slots = written.split()[-2:]
        assert slaves == slots  # The script has a MASTER line of its own.
    finally:
        cluster.run("qconf", "-dattr", "queue", "pe_list", "loose", "all.q")
        cluster.run("qconf", "-dp", "loose")


def test_missing_directory_is_refused_at_once(cluster):
    done = cluster.run("qrsh", "-wd", "/absent", "true")
    assert done.returncode == 1 and "there is no directory /absent" in done.stderr
