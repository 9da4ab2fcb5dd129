"""A test lab describes machines that are switched off, claims them, and only then boots them."""

import pytest

from spooler.api import Client, Error, Submission
from tests.cluster import Cluster


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("lab"), nodes=0) as cluster:
        words = ("Cpus=8", "Memory=16G", "Arch=aarch64", "Board=pi", "HasFpga=true", 'Os="9.10"')
        cluster.bpspool("node", "describe", "lab[1-2]", *words, check=True)
        yield cluster


def test_a_claim_comes_first_and_outlasts_the_machines_boots(lab):
    client = Client(lab.home)
    job = client.submit(Submission(["true"], requirements='Board == "pi"'))
    assert "a machine whose agent has joined" in lab.bpspool("why", job).stdout
    lab.kill()
    lab.up()
    wanted = 'HasFpga && Memory == 16384 && Arch == "AARCH64" && Cpus == 8 && Os == "9.10"'
    with client.claim(wanted, count=2, timeout=30) as claim:
        assert sorted(claim.nodes) == ["lab1", "lab2"]
        with pytest.raises(TimeoutError):
            client.claim(wanted, timeout=0)
        with pytest.raises(Error, match="lab1 runs 1 tasks"):
            client.remove_node("lab1")
        lab.start_agent("lab1")
        lab.await_nodes(["lab1"])
        claim.renew()
        assert client.job(job).state == "waiting"
    assert client.wait(job, timeout=30)[0].status == 0


def test_the_api_describes_again_and_removes(lab):
    client = Client(lab.home)
    client.describe_node("dut", {"Ports": ["usb", "jtag"], "Os": "none"})
    client.describe_node("dut", {"Ports": ["usb", "jtag"]})
    wanted = 'member("jtag", Ports) && Os is undefined && Memory is undefined'
    with client.claim(wanted, timeout=30) as claim:
        assert claim.nodes == ("dut",)
        for command in ("qhost -F", "qstat -f -F", "condor_status", "bpstat", "bpspool status"):
            lab.run(*command.split(), check=True)
    client.remove_node("dut")
    assert "dut" not in lab.bpspool("status").stdout
    with pytest.raises(Error, match="Ports"):
        client.describe_node("dut", {"Ports": {"usb": 1}})


@pytest.mark.parametrize(
    ("words", "cause"),
    [("x Cpus=0", "from 1 to"), ("x Slots=2", "give Cpus"), ("A=1", "no machine is named")],
)
def test_a_faulty_description_is_refused_in_a_line(lab, words, cause):
    done = lab.bpspool("node", "describe", *words.split())
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (1, 1, True)
