"""Damaged, oversized and uninvited input, on the socket and on the port."""

import errno
import json
import socket
from contextlib import suppress

import msgspec
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol import messages, wire
from nodeagent.protocol.attempt import AttemptId, Ending
from spooler import frames
from spooler.daemon import admission
from spooler.daemon.call_header import CallHeader, read_header
from spooler.frames import HEADER, Kind, frame
from spooler.home import socket_address
from spooler.model import requests
from spooler.model.job import JobSpec, Payload
from spooler.model.refusal import Refusal
from tests.cluster import Cluster, eventually

VERSION = bytes([frames.VERSION])
JOB = requests.NewJob(JobSpec("a", "gridengine"), Payload((b"true",), b"/"), held=True)
QUERIES = [
    VERSION + msgspec.msgpack.encode(requests.Envelope(b"id", False, "1.1.1", request))
    for request in (requests.SubmitJobs([JOB], ()), requests.JobsQuery([1]), requests.WhyQuery(1))
]
CALL = VERSION + b"\0".join([*b"id 0 18 0 / qstat 1 -f A=b".split(), b""])
HELLO = messages.Hello("epoch", "0", 0, "/agent", messages.Machine(0, 1, 1 << 30, "x86_64"), ())
REPORTS = [HELLO, messages.Heartbeat(1), messages.StepEnded(AttemptId(1, 1, 1), 0, Ending(3))]


@st.composite
def damaged(draw, originals):
    content = draw(st.sampled_from(originals))
    start = draw(st.integers(0, len(content)))
    return (
        content[:start] + draw(st.binary(max_size=9)) + content[start + draw(st.integers(0, 4)) :]
    )


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("own"), nodes=1, settings="jobs_per_user = 300") as it:
        yield it


def exchange(cluster, data):
    """Gives all that is said before the exit status. Whatever file is asked for is missing."""
    with socket.socket(socket.AF_UNIX) as line:
        with socket_address(cluster.home / "spooler.sock") as address:
            line.connect(address)
        line.sendall(data)
        reader, said = line.makefile("rb"), b""
        while (header := HEADER.unpack(reader.read(HEADER.size)))[1] != Kind.EXIT:
            said += reader.read(header[0])
            if header[1] == Kind.READ:
                line.sendall(frame(Kind.ANSWER, frames.NUMBER.pack(-errno.ENOENT)))
        return said


@given(damaged(list(wire.encode(REPORTS))) | st.binary())
def test_the_wire_decoder_gives_messages_that_can_be_sent_again_or_one_error(data):
    with suppress(wire.WireError):
        decoded = wire.decode_from_agent(data)
        assert sum(len(wire.decode_from_agent(each)) for each in wire.encode(decoded)) == len(
            decoded
        )
    with suppress(wire.WireError):
        assert isinstance(wire.decode_to_agent(data), list)


@given(st.sampled_from([Kind.CALL, Kind.QUERY, 99]), damaged([CALL, *QUERIES]) | st.binary())
def test_a_first_frame_gives_an_opening_or_a_refusal(kind, payload):
    with suppress(Refusal):
        assert isinstance(read_header(kind, payload), CallHeader)


@given(
    data=damaged(QUERIES).map(lambda it: frame(Kind.QUERY, it))
    | damaged([CALL]).map(lambda it: frame(Kind.CALL, it))
)
def test_a_damaged_call_is_answered_with_an_exit_status_and_no_fault(own, data):
    assert b"a fault in the spooler" not in exchange(own, data)


def test_an_oversized_frame_is_refused_before_it_is_read(own):
    assert b"at most 32 MB" in exchange(own, HEADER.pack(frames.MAX_PAYLOAD + 1, Kind.QUERY))


def test_an_oversized_script_is_refused(own):
    refused = own.run("qsub", input="true\n" + "#" * admission.MAX_PAYLOAD)
    assert (refused.returncode != 0, " MB" in refused.stderr) == (True, True)


def test_a_user_has_only_so_many_jobs(own):
    request = requests.Envelope(b"many", False, "", requests.SubmitJobs([JOB] * 301, ()))
    assert b"300" in exchange(own, frame(Kind.QUERY, VERSION + msgspec.msgpack.encode(request)))
    assert own.status()["spooler"]["jobs"] == 300
    own.run("qdel", "-u", "*", check=True)


@pytest.fixture
def dial(own):
    """Connects as an agent with a new node's key, or with another."""
    invitation = json.loads(own.bpspool("node", "invite", "other", check=True).stdout)
    invited = invitation["public_key"].encode(), invitation["secret_key"].encode()
    context, lines = zmq.Context(), []

    def dial(keys=invited):
        line = context.socket(zmq.DEALER)
        line.rcvtimeo, line.linger = 60_000, 0
        lines.append(line)
        if keys:
            line.curve_serverkey = invitation["spooler_key"].encode()
            line.curve_publickey, line.curve_secretkey = keys
        events = line.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        line.connect(invitation["endpoint"])
        with suppress(zmq.Again):  # It has been turned away already.
            line.send(*wire.encode([HELLO]), zmq.NOBLOCK)
        return line, events

    yield dial
    for line in lines:
        line.disable_monitor()
    context.destroy(linger=0)
    own.bpspool("node", "remove", "other")


def await_message(line, kind):
    while not (found := [m for m in wire.decode_to_agent(line.recv()) if isinstance(m, kind)]):
        pass
    return found[0]


@pytest.mark.parametrize("keys", [zmq.curve_keypair, lambda: None])
def test_a_stranger_on_the_port_gets_nothing(own, dial, keys):
    line, events = dial(keys())
    assert events.poll(60_000)
    assert not line.poll(0)
    assert own.status()["nodes"][-1]["state"] == "invited"


def test_a_node_cannot_end_or_control_a_job_that_it_does_not_hold(own, dial):
    job = int(own.run("qsub", "-terse", "-o", "/dev/null", "-j", "y", input="sleep 600").stdout)
    eventually(lambda: own.ask("why", job)["job"]["state"] == "running")
    line, _ = dial()
    attempt = AttemptId(job, 1, 1)
    stranger = messages.ClientOpened(1, 54321, 0)  # Its refusal shows that the lies were heard.
    lies = [messages.StepEnded(attempt, 0, Ending()), messages.OutOfMemory(attempt, 1)]
    line.send(*wire.encode([*lies, messages.Swept(attempt, 0), stranger]))
    assert b"the master" in await_message(line, messages.ClientData).data
    assert own.ask("why", job)["job"]["state"] == "running"


def test_a_removed_node_is_not_heard_on_the_connection_that_it_had(own, dial):
    line, _ = dial()
    await_message(line, messages.Welcome)
    own.bpspool("node", "remove", "other", check=True)
    await_message(line, messages.Dismissed)
    own.bpspool("node", "invite", "other", check=True)
    line.send(*wire.encode([HELLO]))
    await_message(line, messages.Dismissed)
    assert own.status()["nodes"][-1]["state"] == "invited"
