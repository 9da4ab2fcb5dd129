import subprocess

from tests.cluster import eventually
from tests.hosts import hosts_of


def test_an_ordinary_users_spooler_and_roots_agent_serve_others_and_survive_crashes():
    def owner(daemon):
        return hosts.run("root", f"ps -o user= -p $(cat {hosts.home}/{daemon}.pid)")

    def serve(user, daemon):
        return hosts.start(user, f"exec bpspool serve {daemon}", stdout=subprocess.PIPE)

    with hosts_of(nodes=0, bare=True) as hosts:
        hosts.run("root", f"install -d -o bob -g bob {hosts.home}")
        daemons = {"spooler": serve("bob", "spooler")}
        assert daemons["spooler"].stdout.readline() == "ready\n"
        daemons["agent"] = serve("root", "agent")
        hosts.run("alice", "mkfifo gate; echo 'id -un; cat gate' | qsub -cwd -o out")
        eventually(lambda: hosts.attempt("alice", "cat out")[1] == "alice")
        for daemon, user in (("spooler", "bob"), ("agent", "root")):
            assert owner(daemon) == user
            hosts.run("root", f"kill -9 $(cat {hosts.home}/{daemon}.pid)")
            daemons[daemon].wait()
            daemons[daemon] = serve(user, daemon)
        hosts.run("alice", "echo > gate; bpspool wait 1")

        assert "another user" in hosts.attempt("alice", "bpspool down 2>&1")[1]
        hosts.run("root", "bpspool down; bpspool up")
        assert (owner("spooler"), owner("agent")) == ("bob", "root")
        hosts.run("alice", "qsub -sync y -b y true")
