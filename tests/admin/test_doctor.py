import json

import pytest

from nodeagent.protocol.messages import Findings
from spooler.admin.diagnosis import diagnose
from spooler.model.requests import ClusterStatus, NodeReport, NodeStatus
from tests.testbed import SPOOL, Testbed, obstacle


def problems(report):
    found = (each for each in report["checks"] if each["level"] == "problem")
    return {(each["check"], *each["nodes"]): each["finding"] for each in found if each["cure"]}


def test_a_sound_cluster_passes_and_is_left_clean(cluster):
    done = cluster.bpspool("doctor", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], problems(report)) == (0, True, {})
    assert {each["check"] for each in report["checks"]} >= {"clock", "uids", "paths", "cgroups"}
    assert not list((cluster.folder / "scratch").glob(".bpspool-doctor*"))


@pytest.mark.skipif(bool(obstacle()), reason=obstacle())
def test_an_unshared_folder_and_a_different_uid_are_found():
    with Testbed(nodes=2) as testbed:
        assert testbed.ask("doctor", check=False)["ok"]
        testbed.shell("root", f"""echo 'scratch = "/tmp"' > {SPOOL}/bpspool.toml; bpspool reload""")
        spoil = """sed s/4101/4999/ /etc/passwd > /tmp/passwd; mount --bind /tmp/passwd /etc/passwd
        mount -t tmpfs tmpfs /home; mkdir /home/alice /home/bob"""
        testbed.shell("root", spoil, "node2")
        found = problems(testbed.ask("doctor", check=False))
        assert found.pop(("uids", "node2")) == "alice is 4999, not 4101"
        assert found.pop(("paths", "node1", "node2")).startswith("/tmp is not")
        assert not found
        assert "is not shared" in testbed.attempt("root", "bpspool doctor")[1]
        testbed.shell("root", f"echo 'view = false' >> {SPOOL}/bpspool.toml; bpspool reload")
        assert problems(testbed.ask("doctor", check=False))["paths", "node2"].startswith("/home/")
        status, said = testbed.attempt("root", "bpspool doctor")
        assert (status, "cure: mount it" in said) == (1, True)


def test_a_wrong_clock_an_old_version_and_a_silent_node_are_problems():
    def node(name, version="2", joined=1):
        return NodeStatus(name, 0, "up", 1, 0, 0, 0, "", None, version, joined)

    nodes = [node("late"), node("old", version="1"), node("mute"), node("away", joined=0)]
    status = ClusterStatus(1, "2", "master", None, "", nodes, 0, 0, "")
    findings = Findings(0, 0, {}, ())
    reports = {"late": NodeReport(findings, -90), "old": NodeReport(findings, 0.2)}
    found = [each for each in diagnose(status, reports, {}, []) if each.level == "problem"]
    assert {each.nodes[0]: each.finding for each in found} == {
        "late": "90 s behind the master's, which misleads make",
        "old": "1, but the spooler is 2",
        "mute": "does not answer",
        "away": "not connected",
    }


def test_what_logind_does_at_a_logout_is_noted():
    nodes = [NodeStatus("a", 0, "up", 1, 0, 0, 0, "", None, "2", 1)]
    status = ClusterStatus(1, "2", "master", None, "", nodes, 0, 0, "")
    reports = {"a": NodeReport(Findings(0, 0, {}, (), at_logout=("RemoveIPC",)), 0)}
    [note] = (each for each in diagnose(status, reports, {}, []) if each.check == "logout")
    assert (note.level, "RemoveIPC=no" in note.cure) == ("note", True)
