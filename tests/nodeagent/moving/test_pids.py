"""A job has one set of pids, on nodes with root, without it, and without namespaces."""

import shlex
from subprocess import PIPE, STDOUT

import pytest

from tests.cluster import eventually
from tests.testbed import Testbed, obstacle

NO_NAMESPACES = ["setpriv", "--bounding-set", "-sys_admin"]
AS_ALICE = ["as-user", "alice", "env", "BPSPOOL_HOME=/home/alice/agent"]
AWAIT = "sub await { select undef, undef, undef, 0.02 until $_[0]->() }\n"


@pytest.fixture(scope="module")
def hosts():
    """node1 and node2 have root, node3 is alice's, and the others may make no namespace."""
    if why := obstacle():
        pytest.skip(why)
    with Testbed(nodes=5, slots=2, bare=True) as testbed:
        testbed.up()
        wrappers = ((), (), AS_ALICE, NO_NAMESPACES, NO_NAMESPACES)
        for node, wrapper in zip(testbed.nodes, wrappers, strict=True):
            testbed.start_agent(node, wrapper)
        testbed.await_nodes()
        yield testbed


def submission(hosts, nodes, script, **programs):
    """What runs the script with all slots of these nodes. Each keyword is a Perl program."""
    files = {"job.sh": script, **{f"{name}.pl": AWAIT + text for name, text in programs.items()}}
    writes = "".join(f"printf %s {shlex.quote(text)} > {name}\n" for name, text in files.items())
    hosts.run("qmod", "-d", "all.q", check=True)
    hosts.run("qmod", "-e", *(f"all.q@{node}" for node in nodes), check=True)
    submit = f"bpspool run --slots {2 * len(nodes)} bash job.sh"
    return f"cd $(mktemp -dp ~)\n{writes}{submit}"


def run(hosts, nodes, script, **programs):
    return hosts.shell("alice", submission(hosts, nodes, script, **programs))


def test_files_that_are_named_by_pid_do_not_collide(hosts):
    step = """use Sys::Hostname; my $child = fork; my $name = "$ARGV[0]-" . !$child;
    open F, ">tmp.$$"; print F $name; close F; open F, ">ready.$name";
    await(sub { 12 == (() = glob "ready.*") });
    open F, "<tmp.$$"; print <F> eq $name ? hostname : "collision", "\\n"; wait;"""
    script = "for i in $(seq 6); do perl step.pl $i & done; wait"
    said = run(hosts, ["node1", "node2", "node3"], script, step=step)
    assert sorted(said.split()) == ["node1"] * 4 + ["node2"] * 4 + ["node3"] * 4


@pytest.mark.parametrize("node", ["node1", "node3"])
def test_program_has_its_ghosts_pid_and_no_rights(hosts, node):
    show = """open F, "/proc/$$/status"; print "$$ ", (map { /^CapPrm:\\s*(.*)/ } <F>), " ";
    sub keepers { open F, "/proc/" . getppid . "/status"; (map { /^CapPrm:\\s*(.*)/ } <F>)[0] }
    1 while keepers() =~ /[^0]/ && time < $^T + 30; print keepers();"""
    said = run(hosts, [node], "perl show.pl > shown & wait; echo $! $(< shown)", show=show)
    ghost, program, *capabilities = said.split()
    assert ghost == program
    assert capabilities == ["0" * 16] * 2


DAEMON = """use POSIX; fork and exit; setsid; $SIG{TERM} = sub { open F, ">stopped"; exit };
open F, ">new"; print F $$; close F; rename "new", "pid"; sleep 100;"""
STOPPERS = {
    "shell": "kill -0 $pid && kill $pid",
    "group": "kill -- -$pid",
    "program": "/bin/kill $pid",
    "another node": "perl -e 'kill TERM => shift or die' $pid",
}


@pytest.mark.parametrize("stop", STOPPERS.values(), ids=STOPPERS)
def test_pid_file_of_a_daemon_serves_on_any_host(hosts, stop):
    script = f"""perl daemon.pl; until [ -e pid ]; do sleep 0.02; done; pid=$(< pid)
    {stop}; while kill -0 $pid 2> /dev/null; do sleep 0.02; done; ls stopped"""
    assert run(hosts, ["node1", "node3"], script, daemon=DAEMON) == "stopped"


def test_pid_file_serves_on_a_node_without_namespaces_too(hosts):
    """Its pids are its own, and so this one must be none of the master's."""
    hosts.shell("root", "echo 30000 > /proc/sys/kernel/ns_last_pid", "node4")
    script = """perl daemon.pl; until [ -e pid ]; do sleep 0.02; done
    kill $(< pid); until [ -e stopped ]; do sleep 0.02; done; echo stopped"""
    assert run(hosts, ["node4"], script, daemon=DAEMON) == "stopped"


@pytest.mark.parametrize("removes", [False, True])
def test_file_that_two_such_nodes_name_by_one_pid_fails_the_job(hosts, removes):
    """Each program forks until its child has the same pid as the other's."""
    step = """for (;;) {
        my $child = fork or last; wait; exit if $child >= $ARGV[0];
    }
    if ($$ == $ARGV[0]) { open F, ">tmp.$$" or die "$!\\n"; unlink "tmp.$$" if $ARGV[1] }"""
    first = 20000 + 1000 * removes
    for node in ("node4", "node5"):
        hosts.shell("root", f"echo {first} > /proc/sys/kernel/ns_last_pid", node)
    script = f"for n in 1 2; do perl step.pl {first + 60} {int(removes)}; done; echo finished"
    status, said = hosts.attempt("alice", submission(hosts, ["node4", "node5"], script, step=step))
    if removes:
        assert (status, said) == (0, "finished")
    else:
        assert status and f"tmp.{first + 60} is named by a pid that both node" in said


def test_moved_program_signals_its_script_and_nothing_outside_the_job(hosts):
    with hosts.start_shell("alice", "echo $$ > new; mv new outside; exec sleep 100") as outside:
        eventually((hosts.folder / "alice/outside").exists)
        script = """trap 'touch told' USR1
        (perl -e 'print kill(USR1 => $ARGV[0]), kill(KILL => $ARGV[1])' $$ $(< ~/outside); :)
        until [ -e told ]; do sleep 0.02; done"""
        assert run(hosts, ["node1"], script) == "10"
        assert outside.poll() is None
        hosts.shell("alice", "kill $(cat outside)")


def test_doctor_names_the_nodes_that_have_their_own_pids(hosts):
    checks = hosts.ask("doctor", check=False)["checks"]
    (warning,) = (
        each for each in checks if each["check"] == "pids" and "cannot" in each["finding"]
    )
    assert warning["nodes"] == ["node4", "node5"]


def with_pid_on_master(hosts, pid, command):
    """Root starts it as alice. The testbed's master has a pid namespace of its own."""
    start = f"""until [ "$!" = {pid} ]; do
        echo {pid - 1} > /proc/sys/kernel/ns_last_pid
        setsid sh -c '[ $$ != {pid} ] || exec as-user alice {command}' > /dev/null 2>&1 &
    done"""
    hosts.shell("root", start)


def test_signal_goes_to_the_jobs_process_and_not_to_a_stranger_with_its_pid(hosts):
    script = """perl daemon.pl; until [ -e pid ]; do sleep 0.02; done; mv pid ~/taken
    until [ -e ~/go ]; do sleep 0.02; done
    kill $(< ~/taken); until [ -e stopped ]; do sleep 0.02; done"""
    taken = hosts.folder / "alice/taken"
    with hosts.start_shell("alice", submission(hosts, ["node1"], script, daemon=DAEMON)) as job:
        eventually(taken.exists)
        pid = int(taken.read_text())
        with_pid_on_master(hosts, pid, "sleep 100")
        hosts.shell("alice", "touch go")
        assert job.wait(60) == 0
    hosts.shell("root", f"kill {pid}")


@pytest.mark.parametrize("name", ["tmp", "other"])
def test_file_that_the_master_and_a_node_name_by_one_pid_fails_the_job(hosts, name):
    """The master's counter is moved to just before the daemon's pid."""
    daemon = DAEMON.replace("setsid;", 'setsid; open F, ">tmp.$$";')
    script = f"""perl daemon.pl; until [ -e pid ]; do :; done; read -r pid < pid
    mv pid ~/{name}.pid; until [ -e ~/{name}.go ]; do :; done
    until ([ $BASHPID != $pid ] || echo > {name}.$pid; [ $BASHPID -ge $pid ])
    do :; done; kill $pid; echo finished"""
    taken, streams = hosts.folder / f"alice/{name}.pid", {"stdout": PIPE, "stderr": STDOUT}
    typed = submission(hosts, ["node1"], script, daemon=daemon)
    with hosts.start_shell("alice", typed, **streams) as job:
        eventually(taken.exists)
        pid = int(taken.read_text())
        hosts.shell("root", f"echo {pid - 30} > /proc/sys/kernel/ns_last_pid")
        taken.with_suffix(".go").touch()
        said = job.communicate(timeout=60)[0]
    if name == "other":
        assert (job.returncode, said) == (0, "finished\n")
    else:
        assert job.returncode and f"tmp.{pid} is named by a pid that two hosts" in said


def test_files_on_a_shared_disk_have_their_owners_in_a_user_namespace(hosts):
    hosts.shell("root", "touch /home/theirs; chown bob:carol /home/theirs")
    show = """use Sys::Hostname; open F, "/home/theirs"; chown -1, 0, "job.sh" or $error = $!;
    print join " ", hostname, (map { (stat $_)[4, 5] } "/home/theirs", \\*F, "/"), $error"""
    said = run(hosts, ["node3"], "perl show.pl", show=show)
    assert said == "node3 4102 4103 4102 4103 0 0 Operation not permitted"


def test_another_user_cannot_have_a_rootless_agent_change_its_files(hosts):
    hosts.shell("alice", "touch kept; chmod o+x . agent agent/nodes agent/nodes/node3")
    call = """import os, socket, struct
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
server.connect("/home/alice/agent/nodes/node3/owners.sock")
file = os.open("/home/alice/kept", os.O_PATH)
try:
    socket.send_fds(server, [struct.pack("4i", -1, 4101, 1, 0)], [file])
    print(len(server.recv(16)))
except ConnectionError:
    print(0)"""
    ask = f"/usr/bin/python3 -c {shlex.quote(call)}"
    assert [hosts.shell(user, ask, "node3") for user in ("alice", "bob")] == ["16", "0"]


def test_one_process_may_write_its_own_pids_file_from_either_side_of_a_move(hosts):
    child = 'open F, ">>", "out." . getppid or die; print "child "'
    parent = (
        'open F, ">out.$$"; system "perl", "child.pl"; open F, ">>out.$$" or die; print "parent"'
    )
    script = """sh -c ': > out.$$; (until [ -e go ]; do :; done; : >> out.$$; touch done) &
        exec perl parent.pl'"""
    parent += '; mkdir "go"; await(sub { -e "done" })'
    said = run(hosts, ["node1"], script, child=child, parent=parent)
    assert said == "child parent"
