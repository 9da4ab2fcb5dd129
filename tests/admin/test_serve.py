import subprocess

import pytest

from tests.cluster import eventually
from tests.testbed import SPOOL, Testbed, obstacle


@pytest.mark.skipif(bool(obstacle()), reason=obstacle())
def test_an_ordinary_users_spooler_and_roots_agent_serve_others_and_survive_crashes():
    def owner(daemon):
        return testbed.shell("root", f"ps -o user= -p $(cat {SPOOL}/{daemon}.pid)")

    def serve(user, daemon):
        return testbed.start_shell(user, f"exec bpspool serve {daemon}", stdout=subprocess.PIPE)

    with Testbed(nodes=0, bare=True) as testbed:
        testbed.shell("root", f"install -d -o bob -g bob {SPOOL}")
        daemons = {"spooler": serve("bob", "spooler")}
        assert daemons["spooler"].stdout.readline() == "ready\n"
        daemons["agent"] = serve("root", "agent")
        testbed.shell("alice", "mkfifo gate; echo 'id -un; cat gate' | qsub -cwd -o out")
        eventually(lambda: testbed.attempt("alice", "cat out")[1] == "alice")
        for daemon, user in (("spooler", "bob"), ("agent", "root")):
            assert owner(daemon) == user
            testbed.shell("root", f"kill -9 $(cat {SPOOL}/{daemon}.pid)")
            daemons[daemon].wait()
            daemons[daemon] = serve(user, daemon)
        testbed.shell("alice", "echo > gate; bpspool wait 1")

        assert "another user" in testbed.attempt("alice", "bpspool down 2>&1")[1]
        testbed.shell("root", "bpspool down; bpspool up")
        assert (owner("spooler"), owner("agent")) == ("bob", "root")
        testbed.shell("alice", "qsub -sync y -b y true")
