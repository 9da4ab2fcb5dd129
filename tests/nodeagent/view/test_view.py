"""Jobs on a testbed whose nodes share no home, no /tmp and no /opt with the master."""

import shlex
from pathlib import Path

import pytest

from nodeagent.view import fitness
from tests.cluster import eventually
from tests.hosts import hosts_of
from tests.nodeagent.view import file_calls

# `there` runs a shell command on a node, as the child of a moved program.
PRELUDE = """there() { perl -e 'exec "sh", "-ec", $ARGV[0]' "$1"; }\n"""
VIEWERS = "ps -C viewer,sshfs,sftp-server -o pid=,comm= || true"


@pytest.fixture(scope="module")
def hosts():
    if obstacle := fitness.node_obstacle():
        pytest.skip(obstacle)
    with hosts_of(nodes=2, slots=1, private_home=True) as running:
        running.run("root", "mount -t tmpfs -o mode=755 tmpfs /opt; mkdir -m 777 /opt/local")
        for node in ("node1", "node2"):
            running.run("root", "mount -t tmpfs -o mode=755 tmpfs /opt", node)
            running.run("root", "mkdir -m 777 /opt/local /home/alice /home/bob", node)
        settings = f"{running.home}/bpspool.toml"
        running.run("root", f"""echo 'local = ["/opt/local"]\ncache = 400000' > {settings}""")
        running.run("root", "bpspool reload")
        yield running


def job(script, *options):
    words = shlex.join(["bpspool", "run", *options, "sh", "-ec", PRELUDE + script])
    return f"cd $(mktemp -d ~/job.XXXX); {words}"


def lines(hosts, script, *options):
    return hosts.run("alice", job(script, *options)).splitlines()


def test_a_path_that_only_a_file_names_is_the_masters(hosts):
    script = """echo secret > /tmp/named; echo /tmp/named > list
    there 'hostname; cat $(cat list); echo back > /tmp/answer'; cat /tmp/answer"""
    node, *rest = lines(hosts, script)
    assert (node[:4], rest) == ("node", ["secret", "back"])


def test_each_change_is_seen_at_once_on_either_node(hosts):
    script = """mkdir d; echo one > d/a
    there 'hostname; cat d/a; echo two > d/b; mv d/b d/a'
    there 'hostname; cat d/a; mv d e; exec 3< e/a; rm e/a; rmdir e'
    ls; mkdir d; echo six > d/a; there 'cat d/a'; there 'cat d/a'
    echo ten > d/a; there 'cat d/a'; rm -r d; there 'ls d 2>/dev/null || echo gone'"""
    first, one, second, *rest = lines(hosts, script, "--slots=2")
    assert {first, second} == {"node1", "node2"}
    assert [one, *rest] == ["one", "two", "six", "six", "ten", "gone"]


def test_a_program_runs_with_a_library_that_only_the_master_has(hosts):
    script = """build() { echo "int edition(void) { return $1; }" | cc -xc -shared -o $2 -; }
    build 1 libmine.so
    echo 'int edition(void); int main(void) { return edition(); }' > main.c
    cc -o program main.c -L. -lmine -Wl,-rpath,'$ORIGIN'
    sleep 0.05; there 'hostname; ./program' || echo $?
    build 2 next; touch -r libmine.so next; cat next > libmine.so; touch -r next libmine.so
    sleep 0.05; there ./program || echo $?"""
    node, *editions = lines(hosts, script)
    assert (node[:4], editions) == ("node", ["1", "2"])


def test_installed_software_is_never_stale_and_the_nodes_copy_counts_only_if_equal(hosts):
    hosts.run("root", "install -d -o alice /opt/app")
    for node in ("node1", "node2"):
        hosts.run("root", "mkdir /opt/app; echo old > /opt/app/a; echo own > /opt/driver", node)
    script = """show() { sleep 0.05; there 'cat /opt/app/*'; }
    echo one > /opt/app/a; show; show
    echo two > next; touch -r /opt/app/a next; cp -p next /opt/app/a; show
    echo old > /opt/app/a; echo new > /opt/app/b; show; there 'cat /opt/driver'"""
    assert lines(hosts, script) == ["one", "one", "two", "old", "new", "own"]


def test_an_open_file_outlives_its_replacement_on_the_master(hosts):
    script = """echo the first > f
    there 'exec 3< f; touch ready; until [ -e go ]; do sleep 0.02; done; cat <&3' > held &
    until [ -e ready ]; do sleep 0.02; done
    echo next > g; mv g f; there 'cat f'; touch go; wait; cat held"""
    assert lines(hosts, f"exec 2>/dev/null; {script}")[:2] == ["next", "the first"]


def test_a_change_to_software_is_seen_however_soon_it_follows_a_use(hosts):
    script = """mkdir -p lib/python3.0; f=lib/python3.0/m.py; echo 1 > $f; sleep 0.05
    there "cat $f $f"; echo 22 >> $f; there "stat -c %s $f"; sleep 1.1
    there "cat $f > /dev/null"; mv lib old; there "test -e $f || echo gone\""""
    assert lines(hosts, script) == ["1", "1", "5", "gone"]


def test_a_driver_sees_what_its_child_changed_on_another_node(hosts):
    script = """mkdir site-packages; f=site-packages/m.py; echo old > $f; sleep 0.05
    there "perl -e 'open F, q(>ready); select undef, undef, undef, 0.02 until -e q(go)' &
        until [ -e ready ]; do sleep 0.02; done; hostname; cat $f
        perl -e 'system q(hostname; echo new > $f)'; cat $f; touch go; wait\""""
    parent, old, child, new = lines(hosts, script, "--slots=2")
    assert ({parent, child}, old, new) == ({"node1", "node2"}, "old", "new")


def test_a_driver_rereads_an_open_file_that_its_child_rewrote_on_another_node(hosts):
    driver = """import os, subprocess
held = open("f", "rb", 0)
busy = subprocess.Popen(["perl", "-e", "$| = 1; print qq(\\n); <>"], stdin=-1, stdout=-1)
busy.stdout.readline()
print(os.uname().nodename, held.read().decode(), end="", flush=True)
subprocess.run(["perl", "-e", "open F, q(+<f); print F q(new); exec q(hostname)", "f"])
print(os.pread(held.fileno(), 3, 0).decode())
busy.communicate()"""
    script = f"echo old > f; /usr/bin/python3 -c {shlex.quote(driver)}"
    parent, old, child, new = " ".join(lines(hosts, script, "--slots=2")).split()
    assert ({parent, child}, old, new) == ({"node1", "node2"}, "old", "new")


def test_the_cache_keeps_software_within_its_limit(hosts):
    script = """for n in 1 2 3 4 5 6 7 8; do head -c 99999 /dev/urandom > lib$n.so; done
    sleep 0.05; cat lib* | cksum; there 'cat lib* | cksum; cat $BPSPOOL_AGENT/cache/*/* | wc -c'"""
    here, there, cached = lines(hosts, script)
    assert here == there
    assert 99999 <= int(cached) <= 400000


def test_make_rebuilds_what_it_should_within_one_second(hosts):
    script = r"""printf 'a.gz: a\n\tgzip -kf a\n' > Makefile
    for round in 1 2; do
        sleep 0.02; echo $round > a; make; make -q; there 'make -q'
    done
    sleep 0.02; touch a; there 'make -s; make -q'; make -q"""
    assert lines(hosts, script) == ["gzip -kf a"] * 2


def test_file_system_calls_give_what_they_give_on_a_disk(hosts):
    python = f"/usr/bin/python3 -c {shlex.quote(Path(file_calls.__file__).read_text())}"
    local = hosts.run("alice", f"cd $(mktemp -d ~/job.XXXX); {python}").splitlines()
    node, *moved = lines(hosts, f"there {shlex.quote(f'hostname; {python}')}")
    assert len(local) == len(file_calls.CALLS)
    assert (node[:4], moved) == ("node", local)


def test_locks_hold_between_the_script_and_a_node(hosts):
    script = """exec 9> lock; flock 9
    there 'hostname; flock -n lock true || echo busy; flock -w 0.05 lock true || echo late' 9>&-
    there 'exec 8< lock; touch ready; flock 8; echo got; rm ready; cat lock' 9>&- &
    until [ -e ready ]; do sleep 0.02; done; echo written >&9; flock -u 9; wait
    there 'exec 8< lock; flock 8; touch ready; until [ -e go ]; do sleep 0.02; done' &
    until [ -e ready ]; do sleep 0.02; done; flock -n lock true || echo held
    touch go; wait; flock lock echo free"""
    node, *rest = lines(hosts, script)
    assert (node[:4], rest) == ("node", ["busy", "late", "got", "written", "held", "free"])


def test_programs_on_two_nodes_and_the_master_share_a_database(hosts):
    count = """import sqlite3
db = sqlite3.connect("db", timeout=60, isolation_level=None)
db.executescript("pragma synchronous = off; create table if not exists t(n)")
for _ in range(20):
    db.execute("insert into t select count(*) from t")"""
    total = "import sqlite3; print(*sqlite3.connect('db').execute('select sum(n) from t'))"
    script = f"""cp /usr/bin/python3 here; count={shlex.quote(count)}
    /usr/bin/python3 -c "$count" & /usr/bin/python3 -c "$count" & ./here -c "$count"; wait
    ./here -c {shlex.quote(total)}"""
    assert lines(hosts, script, "--slots=2", "--stay=here") == [f"({sum(range(60))},)"]


def test_a_variable_that_names_the_masters_memory_files_keeps_a_program_there(hosts):
    script = "export DATA=$(mktemp -p /dev/shm); echo x > $DATA; there 'hostname; cat $DATA'"
    assert lines(hosts, f"{script}; rm $DATA") == ["master", "x"]


def test_programs_on_one_node_can_meet_at_a_pipe_or_socket(hosts):
    script = """there 'mkfifo pipe; echo through > pipe & cat pipe'
    /usr/bin/python3 -c 'import multiprocessing as m; print(m.Manager().list([7]))'"""
    assert lines(hosts, script) == ["through", "[7]"]


def test_files_are_served_with_the_owners_rights(hosts):
    hosts.run("bob", "umask 077; echo private > /tmp/bobs")
    script = """there 'hostname; cat /tmp/bobs || touch ~bob/x || touch /tmp/made' 2>&1
    stat -c %U /tmp/made"""
    node, read, written, owner = lines(hosts, script)
    assert (node[:4], owner) == ("node", "alice")
    assert read.endswith("Permission denied")
    assert written.endswith("Permission denied")


def test_a_local_tree_and_the_kernels_trees_stay_the_nodes(hosts):
    script = """touch /dev/shm/masters; echo x > in; sort -o /opt/local/out in
    ls /opt/local; there 'ls /opt/local /dev/s[h]m'"""
    assert lines(hosts, script) == ["/dev/shm:", "", "/opt/local:", "out"]


@pytest.mark.parametrize("victim", ["", "viewer", "sshfs"])
def test_the_view_is_private_and_ends_with_its_job(hosts, victim):
    ready, go = (f"/home/alice/{name}-{victim}" for name in ("ready", "go"))
    waits = f"there 'touch {ready}; until [ -e {go} ]; do sleep 0.05; done'"
    with hosts.start("alice", job(f"{waits} 2>/dev/null || true; there true")):
        try:
            eventually(lambda: hosts.attempt("alice", f"test -e {ready}")[0] == 0)
            assert len(hosts.run("root", VIEWERS).splitlines()) >= 3
            for node in ("node1", "node2"):
                assert "sshfs" not in hosts.run("bob", "cat /proc/mounts", node)
            if victim:
                hosts.run("root", f"kill -9 $(pgrep -x {victim})")
        finally:
            hosts.attempt("alice", "qdel -u alice" if victim else f"touch {go}")
    eventually(lambda: not hosts.run("root", VIEWERS))


def test_a_named_node_gets_the_jobs_directory_and_keeps_its_tmp(hosts):
    for node in ("node1", "node2"):
        hosts.run("alice", "echo staged > /tmp/staged", node)
    script = """mkdir /tmp/job; cd /tmp/job; echo input > in
    echo 'cat in /tmp/staged > $TMPDIR/out; cat $TMPDIR/out' > job.sh
    bpspool run --placement node sh job.sh; qrsh -cwd sh job.sh
    BPSPOOL_PLACEMENT=node qsub -cwd -sync y -o log job.sh > /dev/null; cat log"""
    assert hosts.run("alice", script).split() == ["input", "staged"] * 3
    eventually(lambda: not hosts.run("alice", "ls -A ~/.cache/bpspool"))
    for node in ("node1", "node2"):
        eventually(lambda node=node: "job" not in hosts.run("alice", "ls /tmp", node))
