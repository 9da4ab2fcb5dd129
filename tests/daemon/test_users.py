"""What bob cannot do to alice, or to root."""

import pytest

from tests.cluster import eventually
from tests.testbed import SPOOL, Testbed, obstacle

SECRET = "hunter2"

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())


@pytest.fixture(scope="module")
def testbed():
    with Testbed(nodes=2) as running:
        yield running


@pytest.fixture(scope="module")
def job(testbed):
    """Alice's. It runs, and has moved a program to node1."""
    number = testbed.shell(
        "alice",
        f"""cp /bin/sleep heavy
        echo '# {SECRET}
        echo $BPSPOOL_ATTEMPT > attempt; ./heavy 600' > job.sh
        TOKEN={SECRET} qsub -terse -cwd -l h=node1 -V -v KEY={SECRET} job.sh""",
    )
    eventually(lambda: testbed.attempt("root", "pgrep -u alice -f 'heavy 600'", "node1")[0] == 0)
    return number


def test_a_job_runs_as_its_caller_whatever_the_environment_claims(testbed):
    claims = "USER=root LOGNAME=root SGE_O_LOGNAME=root SUDO_UID=0"
    for placement in ("auto", "node"):
        run = f"{claims} bpspool run --placement {placement} who.sh"
        said = testbed.shell("bob", f"cp /usr/bin/id my-id; echo ./my-id > who.sh; {run}")
        assert said == "uid=4102(bob) gid=4102(bob) groups=4102(bob)"


@pytest.mark.parametrize(
    "command",
    [
        *("qdel {}", "qdel -f {}", "qdel -u alice", "qhold {}", "qrls {}", "qalter -N mine {}"),
        *("qmod -sj {}", "qmod -rj {}", "qresub {}", "bpspool cancel {}", "bpspool hold {}"),
        *("bpspool logs {}", "bpspool trace {}"),
    ],
)
def test_another_users_job_cannot_be_touched(testbed, job, command):
    before = testbed.ask("why", job, user="alice")
    assert testbed.attempt("bob", command.format(job))[0] != 0
    assert testbed.ask("why", job, user="alice") == before


def test_no_listing_shows_another_users_environment_or_script(testbed, job):
    assert SECRET in testbed.shell("alice", f"qstat -j {job}")
    listings = (
        *(f"qstat -j {job}", f"qstat -xml -j {job}", "qstat -u '*' -r -ext -xml", "qacct -j"),
        *(f"bpspool why {job} --json", "bpspool jobs --all --json", f"bpspool usage {job} --json"),
        *("bpspool advise", "condor_q -allusers -long", "ps axeww"),
    )
    said = testbed.shell("bob", "".join(f"{listing} || true\n" for listing in listings))
    assert "job.sh" in said
    assert SECRET not in said
    assert "heavy" not in said.partition("PID TTY")[0]


@pytest.mark.parametrize("host", [None, "node1"])
def test_only_harmless_files_are_open_to_other_users(testbed, job, host):
    trees = "/var/lib/cluster /home/alice/.cache"
    found = testbed.attempt(
        "bob", f"find {trees} -type f ! -user bob -readable -size +0 2>/dev/null", host
    )[1]
    harmless = ("/agent.log", "/slots", "/cgroups", "/lease", "/bpspool.toml", ".hosts")
    assert [
        path for path in found.split() if not path.endswith(harmless) and "/rules/" not in path
    ] == []
    others = "! -type l ! -type s ! -user bob ! -path /var/lib/cluster"
    writable = f"find {trees} {others} -writable 2>/dev/null"
    assert testbed.attempt("bob", writable, host)[1] == ""


@pytest.mark.parametrize("host", [None, "node1"])
def test_another_users_grant_cannot_be_used(testbed, job, host):
    agent = f"{SPOOL}/nodes/node1" if host else f"{SPOOL}/agent"
    borrow = f"export BPSPOOL_AGENT={agent} BPSPOOL_ATTEMPT=$(cat /home/alice/attempt)"
    move = f"{borrow}; $BPSPOOL_AGENT/bin/ghost --on node1 -- hostname"
    assert testbed.shell("alice", move, host) == "node1"
    status, said = testbed.attempt("bob", move, host)
    assert (status, "not yours" in said) == (255, True)


def test_a_job_cannot_be_passed_off_as_the_child_of_another_users(testbed, job):
    child = testbed.shell("bob", "BPSPOOL_ATTEMPT=$(cat ../alice/attempt) qsub -terse -h -b y true")
    assert testbed.ask("why", child, user="bob")["job"]["parent"] is None


def test_a_node_that_is_no_login_host_serves_only_the_users_whose_jobs_it_holds(
    testbed, job, request
):
    testbed.reconfigure("login_hosts = []")
    request.addfinalizer(lambda: testbed.reconfigure(""))

    def through(node, command):
        agent = f"{SPOOL}/nodes/{node}"
        return f"BPSPOOL_AGENT={agent} {agent}/commands/gridengine/{command}"

    assert "job.sh" in testbed.shell("alice", through("node1", "qstat"), "node1")
    for user, node in (("alice", "node2"), ("bob", "node1"), ("root", "node1")):
        assert (
            f"you have no job on {node}" in testbed.attempt(user, through(node, "qstat"), node)[1]
        )


@pytest.mark.parametrize("placement", ["auto", "node"])
@pytest.mark.parametrize("option", ["-o /home/roots", "-e link", "-i link", "-o /home/new"])
def test_a_path_or_a_symlink_gains_no_privilege(testbed, placement, option):
    testbed.shell("root", "umask 077; echo private > /home/roots")
    submit = f"BPSPOOL_PLACEMENT={placement} qsub -terse -cwd -b y {option} cat"
    number = testbed.shell("bob", f"ln -sf /home/roots link; {submit}")
    eventually(lambda: testbed.ask("why", number, user="bob")["job"]["state"] == "error")
    assert testbed.shell("root", "cat /home/roots; test ! -e /home/new") == "private"


def test_a_script_that_its_submitter_cannot_read_is_refused(testbed):
    testbed.shell("root", "umask 077; echo true > /home/roots.sh")
    assert "Permission denied" in testbed.attempt("bob", "qsub /home/roots.sh")[1]


def test_a_preloaded_library_runs_only_as_its_user(testbed):
    source = """#include <stdio.h>
    #include <unistd.h>
    __attribute__((constructor)) static void note(void) {
        FILE *log = fopen("/home/bob/uids", "a");
        fprintf(log, "%d %d ", getuid(), geteuid());
        fclose(log);
    }"""
    script = f"""echo '{source}' | cc -shared -fPIC -xc -o note.so -; cp /bin/true mine
    qsub -sync y -cwd -v LD_PRELOAD=$PWD/note.so -b y ./mine > /dev/null; cat uids"""
    assert set(testbed.shell("bob", script).split()) == {"4102"}


@pytest.mark.parametrize(
    "command",
    [
        *("node invite n9", "node drain node1", "node resume node1", "node remove node2"),
        *("reload", "doctor", "down", "backup copy"),
    ],
)
def test_only_managers_use_the_admins_verbs(testbed, command):
    status, said = testbed.attempt("bob", f"bpspool {command}")
    assert (status, said.count("\n")) == (1, 0)
    assert [node["state"] for node in testbed.ask("status", user="bob")["nodes"]] == ["up"] * 3


@pytest.mark.parametrize(
    "command",
    [
        "qmod -d all.q",
        "qconf -dp smp",
        "qconf -au bob staff",
        "qhold -h s $(qsub -terse -h -b y true)",
    ],
)
def test_only_managers_use_the_classic_admin_commands(testbed, command):
    status, said = testbed.attempt("bob", command)
    assert status != 0
    assert any(word in said for word in ("manager", "operator", "no permission"))


def test_a_named_manager_administers_until_the_name_is_removed(testbed):
    testbed.shell("root", f"""echo 'managers = ["alice"]' > {SPOOL}/bpspool.toml; bpspool reload""")
    testbed.shell("alice", "bpspool node resume node2")
    testbed.shell("root", f"rm {SPOOL}/bpspool.toml; bpspool reload")
    assert "not a manager" in testbed.attempt("alice", "bpspool node resume node2")[1]


def test_why_shows_a_failed_jobs_programs_and_files_only_to_its_owner(testbed):
    script = f"touch $TMPDIR/result; sleep 99 & perl -e exit\\ 3 {SECRET}"
    number = testbed.shell("alice", f"echo '{script}' > bad.sh; qsub -terse -cwd bad.sh")
    testbed.attempt("alice", f"bpspool wait {number}")
    hers, his = (testbed.shell(user, f"bpspool why {number}") for user in ("alice", "bob"))
    for private in (SECRET, "TMPDIR", "had not waited for"):
        assert private in hers and private not in his
