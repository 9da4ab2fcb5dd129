"""Cut cables, restarted agents and killed processes."""

import os
import signal
import socket
import ssl
import struct

import pytest

from nodeagent.migrate import packets
from nodeagent.migrate.certificate import node_context
from nodeagent.migrate.frames import Join, Kind, encode
from nodeagent.protocol.messages import Tickets
from tests.nodeagent.stand_in import PATIENCE, is_alive

ECHO_UNTIL_GO = """
    i=0
    until [ -e go ]; do seq $((i + 1)) $((i += 50000)); done |
        ./heavy cat | awk '$1 != NR { print "wrong at", NR; exit }
                           NR % 100000 == 0 { print NR > "progress"; fflush("progress") }'
    echo "${PIPESTATUS[*]} $(wc -l < $HEAVY_LOG)"
"""
REPORT_PIDS = (
    "./heavy run sh -c 'echo $$ $PPID started; exec sleep 1000' & echo $! > ghost; wait $!"
)


def await_progress(job):
    path = job.directory / "progress"
    job.hosts.until(path.exists)
    size = path.stat().st_size
    job.hosts.until(lambda: path.stat().st_size > size + 30 or job.output)


def restart(host):
    host.kill_agent()
    host.inbox.clear()
    host.start()


def program_and_keeper(job):
    job.shows("started")
    job.hosts.until((job.directory / "ghost").read_text)
    job.hosts.until(lambda: job.programs[0].moved)  # The node writes the output file itself.
    return map(int, job.output.split()[:2])


BREAKS = {
    "link": lambda hosts: hosts.cables["node1"].snap(),
    "node's agent": lambda hosts: restart(hosts.hosts["node1"]),
    "master's agent": lambda hosts: restart(hosts.master),
}


@pytest.mark.parametrize("cause", BREAKS.values(), ids=BREAKS)
def test_stream_resumes_with_no_byte_lost_or_repeated(fragile_hosts, cause):
    job = fragile_hosts.begin(ECHO_UNTIL_GO, nodes=("node1",))
    for _ in range(3):
        await_progress(job)
        cause(fragile_hosts)
    job.go()
    assert job.finish() == "0 0 0 1\n"


def test_programs_start_once_each_while_the_link_keeps_breaking(fragile_hosts):
    job = fragile_hosts.begin(
        "for i in $(seq 40); do ./heavy append ran $i say $i; done", ("node1",)
    )
    for count in range(2, 40, 3):
        job.shows(f"\n{count}\n")
        fragile_hosts.cables["node1"].snap()
    assert job.finish().split() == [str(number) for number in range(1, 41)]
    assert (job.directory / "ran").read_text() == job.output


def test_ghost_fails_after_the_lease_and_names_the_node(impatient_hosts):
    job = impatient_hosts.begin(
        REPORT_PIDS + "; echo status $?; ./heavy await go", ("node1", "node2")
    )
    program, _ = program_and_keeper(job)
    impatient_hosts.cables["node1"].cut = True
    job.shows("status 255")
    assert "bpspool: ./heavy: lost contact with node1" in job.output.splitlines()[1]
    impatient_hosts.cables["node1"].cut = False
    impatient_hosts.until(lambda: not is_alive(program))
    job.go()
    job.finish()
    assert [program.host for program in job.programs] == ["node1", "node2"]


def test_new_programs_avoid_a_node_whose_link_is_down(fragile_hosts):
    fragile_hosts.hosts["node1"].kill_agent()
    job = fragile_hosts.run("./heavy; ./heavy; ./heavy")
    assert [program.host for program in job.programs] == ["node2"] * 3


def test_ghost_killed_while_its_agent_is_away_takes_its_program_along(fragile_hosts):
    job = fragile_hosts.begin(REPORT_PIDS + "; sleep 1000")
    program, _ = program_and_keeper(job)
    fragile_hosts.master.kill_agent()
    os.kill(int((job.directory / "ghost").read_text()), signal.SIGKILL)
    fragile_hosts.master.start()
    assert fragile_hosts.until(lambda: not is_alive(program))


def test_killed_keeper_fails_its_ghost_and_is_not_started_again(hosts):
    job = hosts.begin(REPORT_PIDS + "; echo status $?", nodes=("node2",))
    _, keeper = program_and_keeper(job)
    os.kill(keeper, signal.SIGKILL)
    assert job.finish().splitlines()[1:] == [
        "bpspool: ./heavy: it was killed on node2, together with its keeper",
        "status 255",
    ]


def test_rerunnable_script_sees_no_failure_while_another_job_already_does(impatient_hosts):
    script = REPORT_PIDS + "; echo status $?"
    rerunnable = impatient_hosts.begin(script, ("node1",), rerunnable=True)
    plain = impatient_hosts.begin(script, ("node1",))
    for job in (rerunnable, plain):
        job.shows("started")
    impatient_hosts.cables["node1"].cut = True
    plain.shows("status 255")
    assert "status" not in rerunnable.output


def test_link_does_not_show_what_it_carries(fragile_hosts):
    assert (
        fragile_hosts.run("./heavy say confidential", nodes=("node1",)).output == "confidential\n"
    )
    assert b"confidential" not in fragile_hosts.cables["node1"].carried


def join(hub, payload):
    """What the hub answers to a first frame."""
    connection = socket.create_connection(("127.0.0.1", hub.port), PATIENCE)
    with node_context(hub.certificate).wrap_socket(connection) as link:
        link.sendall(struct.pack("<IBQ", len(payload), Kind.JOIN, 0) + payload)
        try:
            return link.recv(100)
        except (ssl.SSLError, ConnectionError):
            return b""


def test_hub_admits_only_a_node_with_its_own_ticket(fragile_hosts):
    master = fragile_hosts.master
    master.send(Tickets({"node1": b"node1", "node3": b"third"}))
    master.settle()
    assert join(master.hello.hub, encode(Join("node3", b"third")))
    for payload in (encode(Join("node3", b"node1")), encode(Join("node2", b"node2")), b"x" * 5000):
        assert join(master.hello.hub, payload) == b""


@pytest.mark.skipif(os.getuid() != 0, reason="needs a second user")
def test_another_user_cannot_use_the_grant(hosts):
    script = "cp $ghost .; setpriv --reuid 65534 ./ghost --on node1 -- echo ran; echo $?"
    line, status = hosts.run(script, stays=("ghost", "setpriv")).output.splitlines()
    assert "is not yours" in line
    assert status == "255"


@pytest.mark.parametrize("greeting", [b"O", b"Ojob\0name\0\0001\0", b"\xff" * 100_000], ids=len)
def test_damaged_greeting_is_refused(hosts, greeting):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as ghost:
        ghost.settimeout(PATIENCE)
        ghost.connect(str(hosts.master.directory / packets.SOCKET))
        ghost.send(greeting)
        assert b"names no job" in ghost.recv(1000)
        assert ghost.recv(1000) == b""
