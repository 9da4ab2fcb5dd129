"""A job has one localhost, and its moved programs reach what its script can.

node1's agent is root's, and node2's is alice's, on what looks like Linux 5.14. Each host has a
network stack and System V keys of its own.
"""

import itertools
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.nodeagent.view import mounted
from tests.testbed import Testbed, obstacle

PROGRAM = Path(__file__).with_name("talk.py")
DEVICE = (
    "mount -t tmpfs tmpfs /mnt; mknod -m 666 /mnt/fuse c 10 229; mount --bind /mnt/fuse /dev/fuse"
)
# `master`, `node1` and `node2` run talk.py there. `up` waits for a server to say that it listens.
# A program goes to the emptier node, so each miss adds one that fills the other up. Ties rotate, so
# one of two tries gets there.
PRELUDE = """cd "$(mktemp -d)"
master() { ./stays "$@"; }
occupy() {
    read -r < <(perl -MSys::Hostname -e 'exit if hostname eq shift; syswrite STDOUT, "\\n";
        select undef, undef, undef, 0.05 until -e "quit"' $1)
}
away() {
    [[ $* =~ node[12] ]]; local node=$BASH_REMATCH
    while "$@"; [ $? = 99 ]; do occupy $node || occupy $node; done
}
trap 'touch quit; wait; while pgrep -f "^perl -MSys" > /dev/null; do sleep 0.02; done' EXIT
node1() { away ./moves only node1 "$@"; }
node2() { away ./moves only node2 "$@"; }
up() { until [ -e listening ]; do sleep 0.02; done; rm listening; }
cp /home/talk.py stays; cp stays moves
"""
_ports = itertools.count(8100)


@pytest.fixture(scope="module")
def hosts():
    if why := obstacle() or mounted.obstacle():
        pytest.skip(why)
    with Testbed(nodes=2, slots=8, bare=True) as testbed:
        if testbed.attempt("alice", "unshare --map-root-user --mount true")[0]:
            pytest.skip("users may not make namespaces")
        testbed.up()
        testbed.start_agent("node1", ["unshare", "--ipc"])
        testbed.shell("root", DEVICE, "node2")
        as_alice = ["as-user", "alice", "env", "BPSPOOL_HOME=/home/alice/agent"]
        source = PROGRAM.parents[1] / "old_kernel.c"
        subprocess.run(["cc", "-DRHEL_9", source, "-o", testbed.folder / "old"], check=True)
        (testbed.folder / "old").chmod(0o755)
        testbed.start_agent("node2", ["unshare", "--ipc", *as_alice, "/home/old"])
        testbed.await_nodes()
        shutil.copy(PROGRAM, testbed.folder)
        (testbed.folder / PROGRAM.name).chmod(0o755)
        yield testbed


@pytest.fixture(autouse=True)
def free_slots(hosts):
    yield
    hosts.run("qdel", "-u", "alice")


@pytest.fixture
def port():
    return next(_ports)


def job(hosts, script):
    """The lines that it prints."""
    path = hosts.folder / "job.sh"
    path.write_text(PRELUDE + script)
    path.chmod(0o644)
    return hosts.shell(
        "alice", "bpspool run --slots 16 --stay stays bash /home/job.sh"
    ).splitlines()


@contextmanager
def service(hosts, address, user="bob", node=None, does="serve"):
    """A server that is none of the job's."""
    script = f"cd $(mktemp -d); exec /home/talk.py announce {does} {address} until-eof"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with hosts.start_shell(user, script, node, **pipes) as server:
        assert server.stdout.readline()
        yield server


@pytest.mark.parametrize("server", ["master", "node1", "node2"])
def test_server_is_reached_from_every_host(hosts, server, port):
    addresses = f"127.0.0.1:{port} unix+socket unix+@name{port}"
    script = (
        f"{server} serve {addresses} & up; for h in master node1 node2; do $h ask {addresses}; done"
    )
    assert job(hosts, script) == [server] * 9


def test_web_server_answers_programs_that_stay_and_that_move(hosts, port):
    fetch = f"import http.client as h; s = h.HTTPConnection('localhost', {port}, timeout=30)\n"
    fetch += "s.request('GET', '/page'); print(s.getresponse().read().decode(), end='')"
    script = f"""echo hello > page
    /usr/bin/python3 -m http.server {port} --bind 127.0.0.1 >/dev/null 2>&1 &
    until curl --noproxy '*' -fs http://127.0.0.1:{port}/page; do sleep 0.1; done
    for i in 1 2; do /usr/bin/python3 -c "{fetch}"; done; kill $!"""
    assert job(hosts, script) == ["hello"] * 3


def test_server_is_reached_by_the_name_of_the_scripts_host(hosts, port):
    script = (
        f"node1 serve 0.0.0.0:{port} & up; for h in master node2; do $h ask master:{port}; done"
    )
    assert job(hosts, script) == ["node1"] * 2


def test_much_data_arrives_whole_in_both_directions(hosts, port):
    script = f"node1 echo 127.0.0.1:{port} & up; node2 flood 127.0.0.1:{port}"
    assert job(hosts, script) == ["8388608 bytes came back unchanged"]


def test_last_words_arrive_although_the_job_ends(hosts, port):
    with service(hosts, f"127.0.0.1:{port}", does="count") as server:
        job(hosts, f"node1 tell 127.0.0.1:{port}")
        assert server.stdout.readline() == "300000\n"


def test_socket_of_a_service_on_the_master_is_reached_as_the_owner(hosts):
    uid = hosts.shell("alice", "id -u")
    with service(hosts, "unix+/run/db.sock unix+/tmp/db.sock", "root", does="name-caller"):
        script = "for h in node1 node2; do $h ask unix+/run/db.sock unix+/tmp/db.sock; done"
        assert job(hosts, script) == [uid] * 4
        hosts.shell("root", "chmod 600 /run/db.sock")
        assert job(hosts, "node1 ask unix+/run/db.sock") == ["Permission denied"]


def test_host_that_only_the_master_knows_and_reaches(hosts, port):
    hosts.shell("root", "ip addr add 192.0.2.7/32 dev lo")
    names = "cp /etc/hosts /run/hosts; echo 192.0.2.7 mirror.test >> /run/hosts"
    hosts.shell("root", f"{names}; mount --bind /run/hosts /etc/hosts")
    # node1 has no route. node2 has one on which its packets vanish, as behind a firewall.
    void = "ip link add void type veth peer name end; ip link set void arp off up"
    hosts.shell("root", f"{void}; ip link set end up; ip route add 192.0.2.0/24 dev void", "node2")
    with service(hosts, f"192.0.2.7:{port}"):
        asked = f"mirror.test:{port} mirror.test:{port} 192.0.2.7:1"
        script = f"node1 ask {asked}; node2 ask {asked}; node2 blocking ask {asked}"
        assert job(hosts, script) == ["master", "master", "Connection refused"] * 3


def test_what_else_listens_on_a_node_is_not_there_for_the_job(hosts, port):
    tcp, shared = f"127.0.0.1:{port}", f"127.0.0.1:{next(_ports)} unix+/run/both.sock"
    with service(hosts, f"{tcp} {shared}", "root", "node1"), service(hosts, shared, "root"):
        said = job(hosts, f"node1 ask {tcp} {shared}; master ask {tcp}")
    assert said == ["Connection refused", "master", "master", "Connection refused"]


def test_unix_sockets_of_others_on_a_node_are_not_there_for_the_job(hosts, port):
    both, nodes = f"unix+@both{port}", f"unix+@name{port} unix+/run/nodes.sock"
    with service(hosts, f"{both} {nodes}", "root", "node1"), service(hosts, both):
        said = job(hosts, f"node1 ask {both} {nodes}")
    assert said == ["master", "Connection refused", "No such file or directory"]


def test_port_of_another_user_on_the_master_cannot_be_shared(hosts, port):
    with service(hosts, f"127.0.0.1:{port}"):
        said = job(hosts, f"touch quit; node1 reuse-port serve 127.0.0.1:{port}")
    assert said == ["Address already in use"]


def own_calls(hosts, flag):
    source, binary = PROGRAM.with_name("own_calls.c"), hosts.folder / f"own{flag}"
    if not binary.exists():
        subprocess.run(["cc", "-pthread", flag, "-o", binary, source], check=True)
        binary.chmod(0o755)
    return binary


@pytest.mark.parametrize("parent", ["", "perl -e 'exit system(@ARGV) >> 8'"], ids=["top", "child"])
@pytest.mark.parametrize(("flag", "node"), [("-static", "node1"), ("-DGO", "node2")])
def test_program_that_makes_its_own_system_calls_has_the_jobs_network(
    hosts, port, flag, node, parent
):
    binary = own_calls(hosts, flag)
    nodes, free = next(_ports), next(_ports)
    both = f"127.0.0.1:{port} unix+@name{port}"
    script = f"""cp /home/{binary.name} own
    away {parent} ./own {node} ask {port} @name{port} {nodes}
    away {parent} ./own {node} serve {free} & up
    master serve 127.0.0.1:{free}; master ask 127.0.0.1:{free}"""
    with service(hosts, f"{both} 127.0.0.1:{nodes}", node=node), service(hosts, both):
        said = job(hosts, script)
    assert said == ["master", "master", "Connection refused", "Address already in use", node]


def test_static_programs_lock_on_a_directory_holds_against_the_script(hosts):
    script = f"""cp /home/{own_calls(hosts, "-static").name} own; mkdir held free
    exec 3< held; flock 3; away ./own node2 lock held free 3<&-"""
    assert job(hosts, script) == ["Resource temporarily unavailable", "locked"]


def test_static_programs_record_lock_on_a_redirected_file_meets_the_scripts(hosts):
    hold = "import fcntl, os; fcntl.lockf(3, fcntl.LOCK_EX); os.system(input())"
    script = f"""cp /home/{own_calls(hosts, "-static").name} own; exec 3> held 4> free; rm held free
    cp /usr/bin/python3 stays; declare -f away occupy > functions
    echo 'bash -c ". ./functions; away ./own node1 record-lock 3 4"' | ./stays -ISc '{hold}'"""
    assert job(hosts, script) == ["held, Resource temporarily unavailable", "free, locked"]


def test_static_programs_signal_reaches_another_host(hosts):
    script = f"""cp /home/{own_calls(hosts, "-static").name} own; sleep 100 & victim=$!
    away ./own node2 kill $victim 4000000 > said; wait $victim; echo $?; cat said"""
    assert job(hosts, script)[-3:] == ["143", "killed", "No such process"]


def test_static_programs_datagram_for_another_host_fails_with_the_cure(hosts, port):
    script = f"""cp /home/{own_calls(hosts, "-static").name} own
    master receive 127.0.0.1:{port} & up; away ./own node1 datagram {next(_ports)} {port} {port}"""
    explanation, *results = job(hosts, script)
    assert results[-3:] == ["sent", "No route to host", "No route to host"]
    assert f"UDP port {port}" in explanation


def test_static_program_that_posix_spawn_starts_has_the_jobs_network(hosts, port):
    spawn = "os.posix_spawn(argv[1], argv[1:], os.environ); exit(os.wait()[1] >> 8)"
    script = f"""cp /home/{own_calls(hosts, "-static").name} stays
    away /usr/bin/python3 -ISc 'import os; from sys import *; {spawn}' ./stays node1 ask {port}"""
    with service(hosts, f"127.0.0.1:{port}", node="node1"), service(hosts, f"127.0.0.1:{port}"):
        assert job(hosts, script) == ["master"]


def test_other_users_and_jobs_have_no_way_to_a_jobs_server(hosts, port):
    hosts.shell("alice", "rm -f began; mkdir -p other")
    ask = f"/home/talk.py ask 127.0.0.1:{port}"
    script = f"cd other; exec bpspool run --slots 1 /home/talk.py announce serve 127.0.0.1:{port}"
    with hosts.start_shell("alice", script, stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline()
            assert hosts.shell("bob", ask) == "Connection refused"
            both = f"bpspool run --slots 15 sh -c '{ask}; {ask}'"
            assert hosts.shell("alice", both).splitlines() == ["Connection refused"] * 2
        finally:
            hosts.shell("alice", "touch other/quit")


def test_port_serves_one_server_at_a_time_in_the_whole_job(hosts, port):
    at = f"127.0.0.1:{port}"
    script = f"""node1 serve {at} & up; node2 serve {at}; master serve {at}
    touch quit; wait; rm quit; node2 serve {at} & up; node1 ask {at}"""
    assert job(hosts, script) == ["Address already in use"] * 2 + ["node2"]


def test_datagram_for_another_host_fails_with_the_cure(hosts, port):
    nobody = f"127.0.0.1:{next(_ports)}"
    script = f"node1 receive 127.0.0.1:{port} & up; master send {nobody} 127.0.0.1:{port}"
    sent, explanation, error = job(hosts, script)
    assert (sent, error) == ("sent", "No route to host")
    assert f"UDP port {port}" in explanation and "--stay" in explanation


def test_nodes_own_receiver_does_not_get_what_is_meant_for_the_jobs(hosts, port):
    at = f"127.0.0.1:{port}"
    with service(hosts, at, "root", "node1", does="receive"):
        alone, explanation, error = job(
            hosts, f"node1 send {at}; master receive {at} & up; node1 send {at}"
        )
    assert (alone, error) == ("sent", "No route to host")
    assert f"UDP port {port}" in explanation


def test_nodes_own_receiver_does_not_stand_for_the_masters(hosts, port):
    at = f"127.0.0.1:{port}"
    with service(hosts, at, "root", "node1", "receive"), service(hosts, at, does="receive"):
        explanation, error = job(hosts, f"node1 send {at}")
    assert f"UDP port {port}" in explanation and error == "No route to host"


def test_named_pipe_of_the_scripts_that_is_opened_for_a_moment_fails_the_job(hosts):
    use = """perl -e 'open F, "+<", "tok" . "ens"; syswrite F, "x"; close F'"""
    script = f"cd $(mktemp -dp /tmp); mkfifo tokens; exec 3<> tokens; {use} 3>&-; true"
    status, said = hosts.attempt("alice", f"bpspool run --slots 1 sh -c {shlex.quote(script)}")
    assert status and "/tokens does not reach other hosts" in said


def test_system_v_key_that_another_host_has_fails_the_job(hosts):
    key = 0x62700001
    get = f"""perl -e 'use Sys::Hostname; exit 99 if hostname ne shift;
        $id = msgget {key}, 01600; print defined $id ? "got" : $!, "\\n";
        open F, ">listening"; select undef, undef, undef, 0.02 until -e "quit"'"""
    path = hosts.folder / "job.sh"
    path.write_text(f"{PRELUDE}away {get} node1 & up; away {get} node2 & up")
    path.chmod(0o644)
    status, said = hosts.attempt("alice", "bpspool run --slots 16 bash /home/job.sh")
    assert status and f"the System V msg key {key:#x} is on node1" in said
    assert "got" in said and "Object is remote" in said
