"""What bob cannot do to alice, or to root."""

import pytest

from tests.cluster import eventually
from tests.hosts import hosts_of

SECRET = "hunter2"


@pytest.fixture(scope="module")
def hosts():
    with hosts_of(nodes=2) as running:
        yield running


@pytest.fixture(scope="module")
def job(hosts):
    """Alice's. It runs, and has moved a program to node1."""
    number = hosts.run(
        "alice",
        f"""cp /bin/sleep heavy
        echo '# {SECRET}
        echo $BPSPOOL_ATTEMPT > attempt; ./heavy 600' > job.sh
        TOKEN={SECRET} qsub -terse -cwd -l h=node1 -V -v KEY={SECRET} job.sh""",
    )
    eventually(lambda: hosts.attempt("root", "pgrep -u alice -f 'heavy 600'", "node1")[0] == 0)
    return number


def test_a_job_runs_as_its_caller_whatever_the_environment_claims(hosts):
    claims = "USER=root LOGNAME=root SGE_O_LOGNAME=root SUDO_UID=0"
    for placement in ("auto", "node"):
        run = f"{claims} bpspool run --placement {placement} who.sh"
        said = hosts.run("bob", f"cp /usr/bin/id my-id; echo ./my-id > who.sh; {run}")
        assert said == "uid=4102(bob) gid=4102(bob) groups=4102(bob)"


@pytest.mark.parametrize(
    "command",
    [
        *("qdel {}", "qdel -f {}", "qdel -u alice", "qhold {}", "qrls {}", "qalter -N mine {}"),
        *("qmod -sj {}", "qmod -rj {}", "qresub {}", "bpspool cancel {}", "bpspool hold {}"),
        *("bpspool logs {}", "bpspool trace {}"),
    ],
)
def test_another_users_job_cannot_be_touched(hosts, job, command):
    before = hosts.ask("alice", f"why {job}")
    assert hosts.attempt("bob", command.format(job))[0] != 0
    assert hosts.ask("alice", f"why {job}") == before


def test_no_listing_shows_another_users_environment_or_script(hosts, job):
    assert SECRET in hosts.run("alice", f"qstat -j {job}")
    listings = (
        *(f"qstat -j {job}", f"qstat -xml -j {job}", "qstat -u '*' -r -ext -xml", "qacct -j"),
        *(f"bpspool why {job} --json", "bpspool jobs --all --json", f"bpspool usage {job} --json"),
        *("bpspool advise", "condor_q -allusers -long", "ps axeww"),
    )
    said = hosts.run("bob", "".join(f"{listing} || true\n" for listing in listings))
    assert "job.sh" in said
    assert SECRET not in said
    assert "heavy" not in said.partition("PID TTY")[0]


@pytest.mark.parametrize("host", [None, "node1"])
def test_only_harmless_files_are_open_to_other_users(hosts, job, host):
    trees = "/var/lib/cluster /home/alice/.cache"
    found = hosts.attempt(
        "bob", f"find {trees} -type f ! -user bob -readable -size +0 2>/dev/null", host
    )[1]
    harmless = ("/agent.log", "/slots", "/cgroups", "/hub.port", "/bpspool.toml", ".hosts")
    assert [
        path for path in found.split() if not path.endswith(harmless) and "/rules/" not in path
    ] == []
    others = "! -type l ! -type s ! -user bob ! -path /var/lib/cluster"
    writable = f"find {trees} {others} -writable 2>/dev/null"
    assert hosts.attempt("bob", writable, host)[1] == ""


@pytest.mark.parametrize("host", [None, "node1"])
def test_another_users_grant_cannot_be_used(hosts, job, host):
    agent = f"{hosts.home}/nodes/node1" if host else f"{hosts.home}/agent"
    borrow = f"export BPSPOOL_AGENT={agent} BPSPOOL_ATTEMPT=$(cat /home/alice/attempt)"
    move = f"{borrow}; $BPSPOOL_AGENT/bin/ghost --on node1 -- hostname"
    assert hosts.run("alice", move, host) == "node1"
    status, said = hosts.attempt("bob", move, host)
    assert (status, "not yours" in said) == (255, True)


def test_a_job_cannot_be_passed_off_as_the_child_of_another_users(hosts, job):
    child = hosts.run("bob", "BPSPOOL_ATTEMPT=$(cat ../alice/attempt) qsub -terse -h -b y true")
    assert hosts.ask("bob", f"why {child}")["job"]["parent"] is None


def test_a_node_serves_only_the_users_whose_jobs_it_holds(hosts, job):
    def through(node, command):
        agent = f"{hosts.home}/nodes/{node}"
        return f"BPSPOOL_AGENT={agent} {agent}/commands/gridengine/{command}"

    assert "job.sh" in hosts.run("alice", through("node1", "qstat"), "node1")
    for user, node in (("alice", "node2"), ("bob", "node1"), ("root", "node1")):
        assert f"you have no job on {node}" in hosts.attempt(user, through(node, "qstat"), node)[1]


@pytest.mark.parametrize("placement", ["auto", "node"])
@pytest.mark.parametrize("option", ["-o /home/roots", "-e link", "-i link", "-o /home/new"])
def test_a_path_or_a_symlink_gains_no_privilege(hosts, placement, option):
    hosts.run("root", "umask 077; echo private > /home/roots")
    submit = f"BPSPOOL_PLACEMENT={placement} qsub -terse -cwd -b y {option} cat"
    number = hosts.run("bob", f"ln -sf /home/roots link; {submit}")
    eventually(lambda: hosts.ask("bob", f"why {number}")["job"]["state"] == "error")
    assert hosts.run("root", "cat /home/roots; test ! -e /home/new") == "private"


def test_a_script_that_its_submitter_cannot_read_is_refused(hosts):
    hosts.run("root", "umask 077; echo true > /home/roots.sh")
    assert "Permission denied" in hosts.attempt("bob", "qsub /home/roots.sh")[1]


def test_a_preloaded_library_runs_only_as_its_user(hosts):
    source = """#include <stdio.h>
    #include <unistd.h>
    __attribute__((constructor)) static void note(void) {
        FILE *log = fopen("/home/bob/uids", "a");
        fprintf(log, "%d %d ", getuid(), geteuid());
        fclose(log);
    }"""
    script = f"""echo '{source}' | cc -shared -fPIC -xc -o note.so -; cp /bin/true mine
    qsub -sync y -cwd -v LD_PRELOAD=$PWD/note.so -b y ./mine > /dev/null; cat uids"""
    assert set(hosts.run("bob", script).split()) == {"4102"}


@pytest.mark.parametrize(
    "command",
    [
        *("node invite n9", "node drain node1", "node resume node1", "node remove node2"),
        *("reload", "doctor", "down", "backup copy"),
    ],
)
def test_only_managers_use_the_admins_verbs(hosts, command):
    status, said = hosts.attempt("bob", f"bpspool {command}")
    assert (status, said.count("\n")) == (1, 0)
    assert [node["state"] for node in hosts.ask("bob", "status")["nodes"]] == ["up"] * 3


@pytest.mark.parametrize(
    "command",
    [
        "qmod -d all.q",
        "qconf -dp smp",
        "qconf -au bob staff",
        "qhold -h s $(qsub -terse -h -b y true)",
    ],
)
def test_only_managers_use_the_classic_admin_commands(hosts, command):
    status, said = hosts.attempt("bob", command)
    assert status != 0
    assert any(word in said for word in ("manager", "operator", "no permission"))


def test_a_named_manager_administers_until_the_name_is_removed(hosts):
    hosts.run(
        "root", f"""echo 'managers = ["alice"]' > {hosts.home}/bpspool.toml; bpspool reload"""
    )
    hosts.run("alice", "bpspool node resume node2")
    hosts.run("root", f"rm {hosts.home}/bpspool.toml; bpspool reload")
    assert "not a manager" in hosts.attempt("alice", "bpspool node resume node2")[1]
