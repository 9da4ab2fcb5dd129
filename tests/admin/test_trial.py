"""The doctor's trial jobs, on nodes that share no folder with the master."""

import pytest

from tests.cluster import eventually
from tests.nodeagent.view import mounted
from tests.testbed import Testbed, obstacle


def trials(testbed):
    checks = testbed.ask("doctor", check=False)["checks"]
    found = (each for each in checks if each["check"] == "trial")
    return {node: (each["level"], each["finding"]) for each in found for node in each["nodes"]}


def test_a_node_that_only_seems_sound_is_found_and_a_busy_one_is_left_alone():
    if why := obstacle() or mounted.obstacle():
        pytest.skip(why)
    with Testbed(nodes=3, slots=1, private_home=True) as testbed:
        testbed.shell("root", "mount --bind /dev/null /dev/fuse", "node2")
        testbed.shell("alice", "qsub -l h=node3 -b y sleep 600")
        eventually(lambda: testbed.ask("status")["nodes"][3]["slots_used"])
        found = trials(testbed)
        assert found["node1"][0] == "ok" and "copied a file" in found["node1"][1]
        assert found["node2"][0] == "problem" and "stayed on the master" in found["node2"][1]
        assert found["node3"] == ("note", "not tried, since it has no free slot")
        assert not testbed.shell("root", "find /tmp -name 'bpspool-doctor*'")
        jobs = testbed.ask("jobs", "--all", "--user", "nobody")
        assert [job["name"] for job in jobs] == ["doctor"] * 2  # No node could act as root.


def test_a_trial_that_cannot_start_is_a_note_with_the_cause():
    if why := obstacle():
        pytest.skip(why)
    with Testbed(nodes=1, settings='scratch = "/home/alice"\n') as testbed:
        level, finding = trials(testbed)["node1"]
        assert level == "note" and "cannot make the scratch directory" in finding
