"""Power losses, cut cables and reboots, on hosts made of namespaces."""

import re
import subprocess
import time

import pytest

from spooler.api import After, JobState, Submission
from tests.cluster import eventually
from tests.faults.jobs import Probe
from tests.testbed import Testbed, obstacle

LEASE = 5
LOST = re.compile(
    r"Cause: .*(node1 was (lost|restarted)|lost contact with node1|node1, together with)"
)
SUCCEEDED, FAILED = JobState.SUCCEEDED, JobState.FAILED

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())


@pytest.fixture
def testbed():
    with Testbed(nodes=2, settings=f"lease = {LEASE}\n") as running:
        yield running


def on_node1(testbed, *choices):
    """A running job for each (rerunnable, placement). Afterwards node2 takes work too."""
    testbed.run("qmod", "-d", "all.q@node2", check=True)
    probes = [
        Probe(testbed, f"{rerun}-{place}", "-r", rerun, placement=place, user="alice").started()
        for rerun, place in choices
    ]
    testbed.run("qmod", "-e", "all.q@node2", check=True)
    return probes


def ends(testbed, *probes):
    for probe in probes:
        probe.finish()
    return [job.state for job in testbed.client.wait(*(probe.id for probe in probes), timeout=60)]


def states_on_node1(testbed):
    listed = testbed.run("ps", "-C", "perl", "-o", "state=", node="node1")
    return set(listed.stdout.split())


def test_power_loss_reruns_some_jobs_and_fails_the_others_with_the_cause(testbed):
    probes = on_node1(testbed, ("y", "auto"), ("y", "node"), ("n", "auto"), ("n", "node"))
    rerunnable, others = probes[:2], probes[2:]
    conditions = (After(probes[0].id), After(probes[2].id, "failed"), After(probes[2].id))
    dependants = [Submission(["true"], directory="/", after=[each]) for each in conditions]
    after_rerun, after_failure, stuck = testbed.client.submit_many(dependants)
    testbed.switch("power-off", "node1")

    assert [probe.started(2).starts for probe in rerunnable] == [["node1", "node2"]] * 2
    assert ends(testbed, *probes) == [SUCCEEDED, SUCCEEDED, FAILED, FAILED]
    assert all(probe.output == "" for probe in rerunnable)
    assert all(probe.starts == ["node1"] and LOST.search(probe.why) for probe in others)
    assert {job.state for job in testbed.client.wait(after_rerun, after_failure)} == {SUCCEEDED}
    assert testbed.client.job(stuck).state is JobState.STUCK


def test_node_that_is_back_within_its_lease_has_still_lost_its_jobs(testbed):
    again, once = on_node1(testbed, ("y", "auto"), ("n", "auto"))
    testbed.switch("power-off", "node1")
    testbed.switch("power-on", "node1")
    again.started(2)
    assert ends(testbed, again, once) == [SUCCEEDED, FAILED]
    assert again.output == "" and LOST.search(once.why)


def test_short_cut_costs_nothing():
    with Testbed(nodes=1) as testbed:
        script = (
            "{ seq 200000; until [ -e go ]; do sleep 0.05; done; seq 200001 900000; : >sent; } |"
            "perl -pe 'BEGIN { open F, q(>>starts); syswrite F, `hostname` }' | cksum"
        )
        folder = testbed.folder / "alice"
        (folder / "job.sh").write_text(script)
        job = testbed.start("bpspool", "run", "job.sh", user="alice", stdout=subprocess.PIPE)
        eventually((folder / "starts").exists)
        testbed.switch("unplug", "node1")
        (folder / "go").touch()
        eventually(lambda: "lost the spooler" in (testbed.folder / "node1.log").read_text())
        testbed.switch("plug", "node1")
        assert job.communicate()[0] == testbed.run("sh", "-c", "seq 900000 | cksum").stdout
        assert job.returncode == 0 and (folder / "starts").read_text() == "node1\n"


def test_long_cut_never_runs_a_task_twice_at_once_and_leaves_no_strays(testbed):
    probes = on_node1(testbed, ("y", "auto"), ("y", "node"), ("n", "auto"), ("n", "node"))
    testbed.switch("unplug", "node1")
    assert [probe.started(2).starts for probe in probes[:2]] == [["node1", "node2"]] * 2
    assert ends(testbed, *probes[:2]) == [SUCCEEDED] * 2
    assert [job.state for job in testbed.client.wait(probes[2].id, probes[3].id)] == [FAILED] * 2
    assert states_on_node1(testbed) == {"T"}
    testbed.switch("plug", "node1")
    eventually(lambda: not testbed.job_processes())
    assert [probe.starts for probe in probes[2:]] == [["node1"]] * 2


def test_task_that_cannot_run_again_is_paused_while_the_master_is_down_and_then_goes_on(testbed):
    (probe,) = on_node1(testbed, ("n", "node"))
    testbed.bpspool("down", check=True)
    eventually(lambda: states_on_node1(testbed) == {"T"})
    testbed.up()
    assert ends(testbed, probe) == [SUCCEEDED] and probe.starts == ["node1"]


def test_script_sees_no_failure_when_its_node_gave_up_before_the_spooler_did(testbed):
    (probe,) = on_node1(testbed, ("y", "auto"))
    testbed.bpspool("down", check=True)
    eventually(lambda: testbed.run("pgrep", "-x", "keeper", node="node1").returncode == 1)
    testbed.up()
    probe.started(2)
    assert ends(testbed, probe) == [SUCCEEDED]
    assert probe.output == "" and "node1 lost touch" in probe.why


def admit_only(testbed, daemon):
    """Of all that node1 sends the master, only its connection to this daemon gets through."""
    pid = testbed.pid(daemon)

    def client_ports():
        listing = testbed.run("ss", "-Htnp", "dst", "10.77.0.2", check=True).stdout
        return re.findall(rf"10.77.0.2:(\d+) .*pid={pid},", listing)

    (port,) = eventually(client_ports)
    for rule in (f"sport {port} lookup main priority 1", "dport 6444 blackhole priority 2"):
        if testbed.run(*f"ip rule add ipproto tcp {rule}".split(), node="node1").returncode:
            pytest.skip("this kernel cannot route by port")


def test_node_that_reaches_only_the_hub_does_not_run_a_task_beside_its_rerun(testbed):
    (probe,) = on_node1(testbed, ("y", "node"))
    admit_only(testbed, "agent")
    assert probe.started(2).starts == ["node1", "node2"]


@pytest.mark.parametrize("agent_is_away", [False, True])
def test_rerunnable_job_whose_ghost_gives_up_runs_again(testbed, agent_is_away):
    (probe,) = on_node1(testbed, ("y", "auto"))
    admit_only(testbed, "spooler")
    testbed.run("qmod", "-d", "all.q@node1", check=True)
    if agent_is_away:
        eventually(lambda: any((testbed.home / "agent/scoreboards").iterdir()))
        testbed.kill("agent")
        eventually(lambda: "lost contact" in probe.output)
        testbed.up()
    assert probe.started(2).starts == ["node1", "node2"]
    assert ends(testbed, probe) == [SUCCEEDED]


@pytest.mark.parametrize("listen", ["0.0.0.0:6444", "[fd00::1]:6444"])
def test_node_tries_each_address_of_the_masters_name(listen):
    with Testbed(nodes=1, bare=True) as testbed:
        script = """ip address add fd00::1/64 dev br0 nodad
            on node1 ip address add fd00::2/64 dev eth0 nodad
            echo fd00::1 master >>/etc/hosts"""
        testbed.run("sh", "-ec", script, check=True)
        testbed.bpspool("up", "--slots", 0, "--listen", listen, check=True)
        join = testbed.bpspool("node", "invite", "node1", check=True).stdout
        (testbed.folder / "node1.join").write_text(join.replace("[fd00::1]", "master"))
        testbed.start_agent("node1")
        moved = testbed.bpspool(
            "run", "sh", "-c", "$BPSPOOL_AGENT/bin/ghost --on node1 -- hostname"
        )
        assert moved.stdout == "node1\n"


def test_dead_spooler_alone_kills_nothing(testbed):
    probes = on_node1(testbed, ("y", "auto"), ("y", "node"))
    testbed.kill("spooler")
    time.sleep(LEASE + 1)  # The fault's length, not a wait for anything.
    testbed.up()
    assert ends(testbed, *probes) == [SUCCEEDED] * 2
    assert [probe.starts for probe in probes] == [["node1"]] * 2


def test_master_reboot_requeues_or_fails_its_scripts_and_cleans_the_nodes():
    with Testbed(
        nodes=2, settings='[queues."all.q"]\nepilog = "/bin/mkdir -p $job_id.tidied"\n'
    ) as testbed:
        again, once, remote = on_node1(testbed, ("y", "auto"), ("n", "auto"), ("n", "node"))
        testbed.reboot_master()
        testbed.up()
        again.started(2)
        assert testbed.client.wait(once.id)[0].state is FAILED
        assert "Cause: master was restarted" in once.why
        assert (once.folder / f"{once.id}.tidied").is_dir()
        assert ends(testbed, remote) == [SUCCEEDED] and remote.starts == ["node1"]
        assert ends(testbed, again) == [SUCCEEDED]
        eventually(lambda: not testbed.job_processes())
