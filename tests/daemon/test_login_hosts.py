"""Users work on a login host, an agent with no slots, as they would on the master."""

import pytest

from tests.testbed import Testbed, obstacle

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())
LOGIN = "node1"


@pytest.fixture(scope="module")
def testbed():
    with Testbed(nodes=2, bare=True) as running:
        running.up()
        for node, running.slots in ((LOGIN, 0), ("node2", 2)):
            running.bpspool("link", "/run/commands", node=node, check=True)
            running.start_agent(node)
        running.await_nodes()
        yield running


def test_jobs_are_submitted_watched_and_traced_as_the_caller(testbed):
    script = """echo 'id -un; perl -e "print qx(hostname)"' > who.sh
    job=$(qsub -terse -sync y -cwd -o who.out who.sh | head -1); cat who.out
    bpspool trace $job | grep -c 'perl.*node2'
    python -c 'from spooler.api import Client; print(Client().job('$job').owner)'
    bpsh -n node2 id -un"""
    assert testbed.shell("alice", script, LOGIN).split() == ["alice", "node2", "1", *["alice"] * 2]
    held = testbed.shell("alice", "qsub -terse -h -b y true", LOGIN)
    assert testbed.attempt("bob", f"qdel {held}", LOGIN)[0] != 0
    testbed.shell("alice", f"qdel {held}", LOGIN)


def test_moved_programs_of_a_run_see_the_login_hosts_own_files(testbed):
    testbed.shell("alice", "echo master > /tmp/whose")
    script = r"""echo login > /tmp/whose
    cat > run.sh <<'END'
hostname
perl -e 'print qx(hostname), qx(cat /tmp/whose); system "echo back > /tmp/result"'
cat /tmp/result; echo $BPSPOOL_JOB
END
    bpspool run run.sh"""
    *said, job = testbed.shell("alice", script, LOGIN).split()
    assert said == [LOGIN, "node2", "login", "back"]
    for host in (LOGIN, None):
        assert "node2" in testbed.shell("alice", f"bpspool trace {job} | grep perl", host)


def test_a_run_shares_its_network_and_pids_with_its_moved_programs(testbed):
    script = r"""cat > one.sh <<'END'
trap 'echo signalled' USR1
perl -MIO::Socket -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:7311");
    print { $s->accept } qx(hostname); kill USR1 => shift' $$ &
until { cat < /dev/tcp/127.0.0.1/7311; } 2> /dev/null; do sleep 0.1; done
wait; wait
END
    bpspool run one.sh"""
    assert sorted(testbed.shell("alice", script, LOGIN).split()) == ["node2", "signalled"]


def test_root_only_looks_until_its_host_is_trusted(testbed):
    held = testbed.shell("root", "qsub -terse -h -b y true")
    assert "hqw" in testbed.shell("root", "qstat", LOGIN)
    for command in ("bpspool node resume node2", "qsub -b y true", f"bpspool release {held}"):
        status, said = testbed.attempt("root", command, LOGIN)
        assert status != 0 and "trusted_hosts" in said
    testbed.reconfigure(f'trusted_hosts = ["{LOGIN}"]')
    testbed.shell("root", f"bpspool node resume node2; qdel {held}", LOGIN)
    assert testbed.attempt("root", "bpspool node resume node2", "node2")[0] != 0
    assert "not a manager" in testbed.attempt("bob", "bpspool node resume node2", LOGIN)[1]
    testbed.reconfigure("")


def test_a_system_account_cannot_submit_from_a_host_that_is_not_trusted(testbed):
    submit = "setpriv --reuid daemon --regid daemon --clear-groups qsub -wd / -b y true"
    status, said = testbed.attempt("root", submit, LOGIN)
    assert status != 0 and "trusted_hosts" in said


def test_a_group_that_the_master_does_not_give_the_user_is_dropped(testbed):
    submit = "qsub -sync y -wd /home/bob -o groups -b y id -Gn"
    testbed.shell("root", f"setpriv --reuid bob --regid 0 --clear-groups {submit}", LOGIN)
    assert "root" not in testbed.shell("bob", "cat groups")


def test_without_bpspool_home_commands_find_roots_agent_and_start_no_spooler(testbed):
    restart = """mount -t tmpfs own /var/lib; unset BPSPOOL_HOME
    bpspool agent --join /home/spare.join --slots 0 > /dev/null 2>&1 &
    until test -e /var/lib/bpspool-agent/agent@node2; do sleep 0.1; done
    as-user alice sh -ec 'qhost; bpspool status; test ! -e ~/.local/state/bpspool'
    kill $!"""
    testbed.shell("root", "bpspool node invite spare > /home/spare.join")
    said = testbed.run("unshare", "--mount", "sh", "-ec", restart, node="node2", check=True).stdout
    assert "HOSTNAME" in said and "spare" in said
