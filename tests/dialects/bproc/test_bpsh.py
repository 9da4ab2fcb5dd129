"""bpsh and getnodes. The nodes here share a host, so a program tells its node by its agent."""

import signal
import subprocess

import pytest

from tests.cluster import eventually, is_running

WHERE = "sh -c 'basename $BPSPOOL_AGENT'"


@pytest.mark.parametrize(
    ("nodes", "reached"),
    [
        ("1", "node2"),
        ("n1", "node2"),
        ("node3", "node3"),
        ("2,0-1,0", "node3 node1 node2"),
        ("1-", "node2 node3"),
        ("-1,0", "agent node1"),
        ("master", "agent"),
        ("all", "node1 node2 node3"),
        ("allup", "node1 node2 node3"),
        ("-a", "node1 node2 node3"),
        ("-A", "node1 node2 node3"),
    ],
)
def test_node_list_outside_a_job_gets_a_grant(cluster, nodes, reached):
    done = cluster.run("bpsh", "-s", nodes, "sh", "-c", "basename $BPSPOOL_AGENT", check=True)
    assert done.stdout.split() == reached.split()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("9 true", 1, 'no node "9"'),
        ("0-999999999 true", 1, "no node"),
        ("2-1 true", 1, "write 1-2"),
        ("0 no-such-program", 127, "command not found"),
        ("0 ./no-such-program", 127, "no such file"),
        ("0 /etc/passwd", 126, "not executable"),
        ("-Z 0 true", 1, "-Z"),
        ("-b many 0 true", 1, "not a number"),
        ("0", 1, "name the nodes and a command"),
    ],
)
def test_bad_request_is_refused_without_a_job(cluster, arguments, status, cause):
    before = len(cluster.ask("jobs", "--all"))
    done = cluster.run("bpsh", *arguments.split())
    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert cause in done.stderr
    assert len(cluster.ask("jobs", "--all")) <= before


def test_job_reaches_only_its_grant(in_job):
    done = in_job("getnodes; bpsh -ap true; bpsh -p all echo hi; bpsh 0-2 touch ran; ls", slots=1)
    node, *rest = done.stdout.splitlines()
    assert rest == [f"{node}: hi"]
    assert "is not in the grant" in done.stderr


def test_getnodes_prints_a_list_for_bpsh(in_job):
    done = in_job(f'echo $NODES; getnodes; bpsh -s "$(getnodes)" {WHERE}')
    variable, printed, *reached = done.stdout.split()
    assert variable == printed
    assert sorted(reached) == ["node1", "node2", "node3"]


def test_getnodes_outside_a_job_is_refused(cluster):
    done = cluster.run("getnodes")
    assert (done.returncode, done.stdout) == (1, "")


def test_node_reaches_other_nodes(in_job):
    assert in_job(f"bpsh 0 bpsh -sp 1-2 {WHERE}").stdout == "1: node2\n2: node3\n"


def test_status_is_the_highest_and_255_for_a_signal(in_job):
    code = """
        bpsh -a sh -c 'exit ${BPSPOOL_AGENT##*node}'; echo $?
        bpsh 0 sh -c 'exit 137'; echo $?
        bpsh 0 sh -c 'kill -9 $$'; echo $?
        bpsh 0,1 sh -c 'kill $$'; echo $?
    """
    assert in_job(code).stdout.split() == ["3", "137", "255", "255"]


def test_input_goes_to_every_node(in_job):
    done = in_job("head -c 5000000 /dev/zero | bpsh -sp 0-2 wc -c")
    assert done.stdout == "0: 5000000\n1: 5000000\n2: 5000000\n"


def test_node_that_stops_reading_holds_up_no_other(in_job):
    code = "seq 500000 | bpsh -s 0,1 sh -c 'case $BPSPOOL_AGENT in *1) head -1;; *) tail -1; esac'"
    assert in_job(code).stdout == "1\n500000\n"


@pytest.mark.parametrize("nodes", ["0", "0,1"])
def test_no_input_leaves_it_for_the_next_reader(in_job, nodes):
    assert in_job(f"echo kept | {{ bpsh -n {nodes} cat; echo -; cat; }}").stdout == "-\nkept\n"


def test_prefixed_lines_stay_whole(in_job):
    lines = in_job("bpsh -ap seq 30000").stdout.splitlines()
    assert sorted(lines) == sorted(f"{node}: {n}" for node in range(3) for n in range(1, 30001))


def test_divider_comes_before_each_nodes_output(in_job):
    lines = in_job("bpsh -d 1,0 printf 'a\\nb'").stdout.splitlines()
    assert [line.rstrip("- ") for line in lines] == ["1", "a", "b", "0", "a", "b"]


def test_line_longer_than_the_buffer_loses_nothing(in_job):
    assert in_job("bpsh -p -b 8 0 printf %0200000d 0").stdout == f"0: {'0' * 200000}\n"


def test_files_are_opened_on_the_node(in_job, tmp_path):
    (tmp_path / "in $x").write_text("text\n")
    done = in_job("bpsh -I 'in $x' -O out -E err 0 sh -c 'cat; echo oops >&2'; bpsh -N -a echo a")
    assert (done.stdout, done.stderr) == ("", "")
    assert [(tmp_path / name).read_text() for name in ("out", "err")] == ["text\n", "oops\n"]


def test_arguments_and_environment_arrive_as_bytes(in_job):
    code = (
        r"""V=$(printf '\377') bpsh -L 0 sh -c 'printf %s "$V$0${LC_CTYPE-}"' "$(printf '\376')" """
    )
    assert in_job(f"unset LC_CTYPE LANG LC_ALL; {code}", text=False).stdout == b"\xff\xfe"


def test_closed_output_ends_the_commands(in_job):
    assert in_job("bpsh -p 0 yes | head -1").stdout == "0: y\n"


def test_interrupt_ends_the_command_on_every_node(cluster):
    argv = ("bpsh", "-a", "sh", "-c", "echo $$; exec sleep 600")
    with cluster.start(*argv, stdout=subprocess.PIPE) as bpsh:
        pids = [int(bpsh.stdout.readline()) for _ in cluster.nodes]
        bpsh.send_signal(signal.SIGTERM)
    eventually(lambda: not any(map(is_running, pids)))


def test_rsh_and_ssh_start_tasks_only_in_the_grant(in_job):
    code = """
        for node in node1 node2 node3; do rsh $node -n 'basename $BPSPOOL_AGENT' || echo $?; done
        echo piped | ssh -x -o BatchMode=yes $(cut -d' ' -f1 $PE_HOSTFILE) 'cat; exit' 7; echo $?
    """
    done = in_job(code, slots=2)
    *tries, piped, status = done.stdout.split()
    assert (sorted(tries)[:2], piped, status) == (["255", "255"], "piped", "7")
    assert sorted(tries)[2].startswith("node")
    assert done.stderr.count("is not in the grant") == 2


def test_ssh_to_another_host_is_the_real_one(cluster, in_job, tmp_path):
    (tmp_path / "ssh").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (tmp_path / "ssh").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{cluster.environment['PATH']}"}
    done = in_job("ssh -p 22 me@node1.invalid 'a b'", env=path)
    assert done.stdout.splitlines() == ["-p", "22", "me@node1.invalid", "a b"]


def test_link_does_not_hide_the_systems_ssh(cluster):
    names = {path.name for path in (cluster.folder / "bin").iterdir()}
    assert "bpsh" in names
    assert not names & {"ssh", "rsh"}
