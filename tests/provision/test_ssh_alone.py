"""alice has ssh to two machines, and nothing else.

She has no root, they share no files, her machine takes no connections, and their sshd forwards
nothing. On node2 she has another name, uid and home. The tests follow each other, as her day does.
"""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests import tutorial
from tests.cluster import eventually
from tests.nodeagent.view import mounted
from tests.testbed import Testbed, obstacle

FIREWALL = """add table inet t; add chain inet t i { type filter hook input priority 0; }
add rule inet t i iifname br0 tcp flags & (syn|ack) == syn drop"""
KEYS = """mkdir -m 700 .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; umask 077
printf '%s\\n' 'Host node2' ' User guest # as they call me' 'Match final all' \\
    ' StrictHostKeyChecking accept-new' > .ssh/config; cat .ssh/id_ed25519.pub"""
SERVER = """mkdir /run/sshd; echo '{key}' > /run/keys; ssh-keygen -q -t ed25519 -N '' -f /run/key
mknod -m 666 /tmp/fuse c 10 229; mount --bind /tmp/fuse /dev/fuse
sed 's/^alice:x:/alice:*:/' /etc/passwd > /run/passwd; install -d -o alice /home/alice
echo 'guest:*:5055:5056::/home/guest:/bin/sh' >> /run/passwd; install -d -o 5055 /home/guest
mount --bind /run/passwd /etc/passwd
/usr/sbin/sshd -f /dev/null -h /run/key -o AuthorizedKeysFile=/run/keys -o StrictModes=no \\
    -o PidFile=none -o DisableForwarding=yes -E /run/sshd.log"""
# Each waits for the other, so that they need both nodes.
PAIR = """rm -f on-*; for i in 1 2; do perl -MSys::Hostname -e 'open F, ">on-" . hostname;
print F "$< ", (stat ".")[4]; close F;
select undef, undef, undef, 0.05 until (() = <on-*>) == 2' & done; wait"""


class Researcher:
    def __init__(self, testbed):
        self.hosts = testbed

    def types(self, script):
        return self.hosts.shell("alice", f"unset BPSPOOL_HOME\n{script}")

    @contextmanager
    def starts(self, script, **options):
        with self.hosts.start_shell("alice", f"unset BPSPOOL_HOME\n{script}", **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def states(self):
        nodes = json.loads(self.types("bpspool status --json"))["nodes"]
        return {node["name"]: node["state"] for node in nodes if node["name"] != "master"}

    def processes(self):
        """On any host."""
        return self.hosts.job_processes()


@pytest.fixture(scope="module")
def alice():
    if why := obstacle() or mounted.obstacle():
        pytest.skip(why)
    with Testbed(nodes=2, bare=True, private_home=True) as testbed:
        if testbed.attempt("alice", "unshare --map-root-user --mount true")[0]:
            pytest.skip("users may not make namespaces")
        testbed.run("nft", FIREWALL, check=True)
        key = testbed.shell("alice", KEYS)
        for node in testbed.nodes:
            testbed.shell("root", SERVER.format(key=key), node)
        researcher = Researcher(testbed)
        said = researcher.types("bpspool up --slots 0; bpspool node add node1 node2 --slots 1")
        assert said.count("joined with 1 slots, through ssh") == 2, said
        yield researcher


def test_programs_run_on_both_as_her_and_in_her_files(alice):
    (alice.hosts.folder / "pair.sh").write_text(PAIR)
    (alice.hosts.folder / "pair.sh").chmod(0o644)
    uid = alice.types("id -u")
    said = alice.types("bpspool run --slots 2 sh /home/pair.sh; grep . on-*")
    assert said.splitlines() == [f"on-{node}:{uid} {uid}" for node in alice.hosts.nodes]


def test_no_port_is_open_on_the_machines(alice):
    for node in alice.hosts.nodes:
        ports = alice.hosts.shell("root", "ss -Hltn | awk '{print $4}'", node).split()
        assert all(port.endswith(":22") for port in ports)


def test_busy_streams_outlast_a_dropped_connection(alice):
    copy = "perl -e '$| = 1; print while <STDIN>'"
    script = f'bpspool run --slots 2 sh -c "{copy} | {copy}"'.replace("$|", r"\$|")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with alice.starts(script, **pipes) as job:

        def passes(lines):
            for _ in range(lines):
                job.stdin.write(line := "x" * 30_000 + "\n")
                job.stdin.flush()
                assert job.stdout.readline() == line

        def tunnels():
            return [each for each in alice.processes() if each.info["name"] == "tunnel"]

        eventually(lambda: passes(40) or len(tunnels()) >= 4)
        for process in alice.processes():
            if process.info["name"] == "ssh":
                process.kill()
        passes(40)
        job.stdin.close()
        assert job.wait() == 0


def test_down_ends_a_running_job_and_leaves_nothing(alice):
    script = "exec bpspool run --slots 2 perl -e '$| = 1; print qq(running\\n); sleep'"
    with alice.starts(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline()
        alice.types("bpspool down")
        assert "was shut down" in job.communicate()[1]
        assert job.returncode != 0
    eventually(lambda: not alice.processes())


def test_up_brings_them_back_and_remove_ends_one_for_good(alice):
    alice.types("bpspool up")
    eventually(lambda: alice.states() == {"node1": "up", "node2": "up"})
    alice.types("bpspool node remove node2")
    eventually(lambda: alice.types("ls .local/state/bpspool/*/ssh/*.json").count(".json") == 1)
    eventually(lambda: not [each for each in alice.processes() if each.info["uids"].real == 5055])
    assert alice.types("bpspool run perl -MSys::Hostname -e 'print hostname'") == "node1"


def test_the_tutorial_adds_the_machines_and_moves_its_programs(alice):
    alone = alice.types(f"cat > compress.sh <<'END'\n{tutorial.SCRIPT}END\nbash compress.sh")
    said = alice.types(tutorial.commands("On two more machines"))
    assert "node2: joined" in said
    assert "20 programs: 16 moved" in said
    assert said.count(alone) == 2


def test_down_and_up_also_serve_an_agent_that_dials_the_port_itself(alice):
    alice.types("bpspool node remove node1 node2; bpspool down")
    eventually(lambda: not alice.processes())
    alice.hosts.run("nft", "delete table inet t", check=True)
    said = alice.types("bpspool up --listen 0.0.0.0:6555; bpspool node add node1 --slots 1")
    assert said.endswith("joined with 1 slots")
    alice.types("bpspool down")
    eventually(lambda: not alice.processes())
    alice.types("bpspool up")
    assert alice.types("bpspool run perl -MSys::Hostname -e 'print hostname'") == "node1"
