"""Jobs on a testbed whose nodes share no home, no /tmp and no /opt with the master."""

import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.cluster import eventually
from tests.nodeagent.view import file_calls, mounted
from tests.testbed import SPOOL, Testbed, obstacle

# `there` runs a shell command on a node, as the child of a moved program. `settle` waits until a
# file's times would show another write, since a node caches no file before that.
PRELUDE = """there() { perl -e 'exec "sh", "-ec", $ARGV[0]' "$1"; }
settle() {
    until [ $(($(date +%s%N) - $(stat -c %.9Z "$1" | tr -d .))) -gt 50000000 ]; do :; done
}
"""
VIEW_PROGRAMS = "ps -C view_mounter,viewfs,view_server -o pid=,comm= || true"


@pytest.fixture(scope="module")
def hosts():
    if why := obstacle() or mounted.obstacle():
        pytest.skip(why)
    with Testbed(nodes=2, slots=1, private_home=True) as running:
        running.shell("root", "mount -t tmpfs -o mode=755 tmpfs /opt; mkdir -m 777 /opt/local")
        for node in ("node1", "node2"):
            running.shell("root", "mount -t tmpfs -o mode=755 tmpfs /opt", node)
            running.shell("root", "mkdir -m 777 /opt/local /home/alice /home/bob", node)
        settings = f"{SPOOL}/bpspool.toml"
        running.shell("root", f"""echo 'local = ["/opt/local"]\ncache = 400000' > {settings}""")
        running.shell("root", "bpspool reload")
        yield running


def job(script, *options):
    words = shlex.join(["bpspool", "run", *options, "sh", "-ec", PRELUDE + script])
    return f"cd $(mktemp -d ~/job.XXXX); {words}"


def lines(hosts, script, *options):
    return hosts.shell("alice", job(script, *options)).splitlines()


def kill(hosts, name):
    for process in hosts.job_processes():
        if process.info["name"] == name:
            with suppress(psutil.NoSuchProcess):  # A ghost has its program's name, and follows it.
                process.kill()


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


def test_a_write_longer_than_the_window_arrives_whole(hosts):
    script = """head -c 8M /dev/urandom > in
    there 'hostname; dd if=in of=out bs=100k status=none'; cmp in out; echo same"""
    node, *rest = lines(hosts, script)
    assert (node[:4], rest) == ("node", ["same"])


def test_a_busy_view_loses_nothing_when_its_direct_connection_breaks(hosts):
    script = """seq 400000 > in; trap 'touch go' EXIT
    there 'until [ -e go ]; do cp in copy; cmp in copy; echo >> rounds; done' & copier=$!
    for _ in 1 2 3; do
        until tunnel=$(pgrep -nx tunnel) && [ "$tunnel" != "${former-}" ] &&
            grep -qs memfd:rings /proc/$(($(ps -C view_server -o pid= | sed 1q)))/maps; do :; done
        : > rounds; until [ -s rounds ]; do kill -0 $copier; done
        kill -KILL $tunnel; former=$tunnel
    done
    touch go; wait $copier; cmp in copy; echo whole"""
    assert lines(hosts, script) == ["whole"]


def test_a_program_runs_with_a_library_that_only_the_master_has(hosts):
    script = """build() { echo "int edition(void) { return $1; }" | cc -xc -shared -o $2 -; }
    build 1 libmine.so
    echo 'int edition(void); int main(void) { return edition(); }' > main.c
    cc -o program main.c -L. -lmine -Wl,-rpath,'$ORIGIN'
    settle program; there 'hostname; ./program' || echo $?
    build 2 next; touch -r libmine.so next; cat next > libmine.so; touch -r next libmine.so
    settle libmine.so; there ./program || echo $?"""
    node, *editions = lines(hosts, script)
    assert (node[:4], editions) == ("node", ["1", "2"])


def test_installed_software_is_never_stale_and_the_nodes_copy_counts_only_if_equal(hosts):
    hosts.shell("root", "install -d -o alice /opt/app")
    for node in ("node1", "node2"):
        hosts.shell("root", "mkdir /opt/app; echo old > /opt/app/a; echo own > /opt/driver", node)
    script = """show() { settle /opt/app/a; there 'cat /opt/app/*'; }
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
    script = """mkdir -p lib/python3.0; f=lib/python3.0/m.py; echo 1 > $f; settle $f
    there "cat $f $f"; echo 22 >> $f; there "stat -c %s $f"
    there "cat $f > /dev/null"; mv lib old; there "test -e $f || echo gone\""""
    assert lines(hosts, script) == ["1", "1", "5", "gone"]


def test_a_driver_sees_what_its_child_changed_on_another_node(hosts):
    script = """mkdir site-packages; f=site-packages/m.py; echo old > $f; settle $f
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
    settle lib8.so; cat lib* | cksum
    there 'cat lib* | cksum; cd $BPSPOOL_AGENT/cache/*
        until find . -size 99999c | grep -q .; do sleep 0.02; done; du -bc * | tail -1 | cut -f1'"""
    here, there, cached = lines(hosts, script)
    assert here == there
    assert 99999 <= int(cached) <= 400000


def test_make_rebuilds_what_it_should_within_one_second(hosts):
    script = r"""printf 'a.gz: a\n\tgzip -kf a\n' > Makefile
    change() { until date > a; [ ! -e a.gz -o a -nt a.gz ]; do :; done; }
    for round in 1 2; do change; make; make -q; there 'make -q'; done
    change; there 'make -s; make -q'; make -q"""
    assert lines(hosts, script) == ["gzip -kf a"] * 2


def test_file_system_calls_give_what_they_give_on_a_disk(hosts):
    python = f"/usr/bin/python3 -c {shlex.quote(Path(file_calls.__file__).read_text())}"
    local = hosts.shell("alice", f"cd $(mktemp -d ~/job.XXXX); {python}").splitlines()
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


@pytest.mark.parametrize("slots", [1, 2])
def test_a_lock_on_a_directory_holds_between_the_script_and_a_node(hosts, slots):
    script = """exec 9< .; flock 9; there 'hostname; flock -n . true || echo busy' 9<&-; flock -u 9
    there 'exec 8< .; flock 8; touch ready; until [ -e go ]; do sleep 0.02; done' 9<&- &
    until [ -e ready ]; do sleep 0.02; done; flock -n . true || echo held
    touch go; wait; flock -n . echo free"""
    node, *rest = lines(hosts, script, f"--slots={slots}")
    assert (node[:4], rest) == ("node", ["busy", "held", "free"])


def test_a_pipe_tells_a_running_program_of_changes_and_the_script_of_its_writes(hosts):
    program = """$| = 1; open IN, "<in"; open OUT, ">out";
    while (<STDIN>) {
        sysseek IN, 0, 0; sysread IN, $text, 9; syswrite OUT, "x";
        print $text, -e ("d/" . ++$count) ? "" : " missing", "\\n";
    }"""
    script = f"""mkdir d; : > in; coproc perl -e {shlex.quote(program)}
    for i in $(seq 40); do
        printf $i 1<> in; : > d/$i; echo >&${{COPROC[1]}}; read -r seen <&${{COPROC[0]}}
        echo $seen $(stat -c %s out)
    done"""
    seen = lines(hosts, f"exec bash -ec {shlex.quote(script)}")
    assert seen == [f"{number} {number}" for number in range(1, 41)]


def test_a_signal_tells_a_running_program_of_a_change(hosts):
    program = """$| = 1; $SIG{USR1} = sub { print 0 + -s "f", "\\n" }; print "ready\\n";
    for (;;) { -s "f"; select undef, undef, undef, 0.002 }"""
    script = f""": > f; coproc exec perl -e {shlex.quote(program)}; read <&${{COPROC[0]}}
    for i in $(seq 20); do echo >> f; kill -USR1 $!; read size <&${{COPROC[0]}}; echo $size; done
    kill $!"""
    assert lines(hosts, f"exec bash -ec {shlex.quote(script)}") == [*map(str, range(1, 21))]


def test_a_write_that_fails_after_it_returned_fails_a_program_that_checks_nothing(hosts):
    program = "open F, q(>out); syswrite F, q(x) x 9000; close F; exit 0"
    limit = "prlimit --fsize=1000 --pid $(ps -C view_server -o pid= --sort -start_time | head -1)"
    said = lines(hosts, f"there true; {limit}; perl -e '{program}' || echo status $?")
    assert re.fullmatch(r"bpspool: .*perl: a write to /home/.*/out failed: File too large", said[0])
    assert said[1:] == ["status 1"]


@pytest.mark.parametrize("victim", ["view_server", "viewfs"])
def test_a_program_does_not_go_on_without_its_lock_when_the_view_dies(hosts, victim):
    program = "$| = 1; open F, q(>lock); flock F, 2; print qq(locked\\n); sleep 60; print q(on)"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with hosts.start_shell("alice", job(f"perl -e '{program}' || true"), **streams) as running:
        assert running.stdout.readline() == "locked\n"
        kill(hosts, victim)
        output, said = running.communicate()
    assert (output, bool(running.returncode)) == ("", True)
    assert "lost the master's files" in said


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


def test_a_collision_in_a_mapped_file_fails_a_job_that_checks_nothing(hosts):
    program = """import mmap, os, sys
file = open("counter", "r+b"); counter = mmap.mmap(file.fileno(), 0); counter[0] += 1
os.mkdir(sys.argv[1])
while len(os.listdir()) < 3: pass"""
    run = f"/usr/bin/python3 -c {shlex.quote(program)}"
    script = f"echo 0 > counter; {run} a & {run} b & wait"
    status, said = hosts.attempt("alice", job(script, "--slots=2"))
    assert status and re.search(r"changed the same bytes of the mapped file /home/.*/counter", said)


def test_output_is_not_held_on_a_node_that_has_no_disk(hosts):
    script = """{ printf ""; perl -e 'exec "readlink", "/proc/self/fd/1"'; } > out
    cat out"""
    assert lines(hosts, script)[0].startswith("/var/tmp/")


def test_output_of_work_on_a_named_node_that_has_no_disk_at_all_goes_through_a_pipe(hosts):
    script = """exec 3> out 4< out; rm out; echo first >&3
    $BPSPOOL_AGENT/bin/ghost --on node1 -- sh -c 'readlink /proc/self/fd/1; seq 400000' >&3
    echo last >&3; sed -n '1,3p; 400002,$p' <&4"""
    hosts.shell("root", "mount --bind -o ro /var/tmp /var/tmp", "node1")
    try:
        first, place, *rest = lines(hosts, script, "--slots=2")
    finally:
        hosts.shell("root", "umount --lazy /var/tmp", "node1")
    assert (first, place[:5], rest) == ("first", "pipe:", ["1", "400000", "last"])


@pytest.fixture
def clears_memory(hosts):
    yield
    for node in (None, "node1", "node2"):
        hosts.shell("root", "rm -rf /dev/shm/*", node)


def test_a_variable_that_names_the_masters_memory_files_keeps_a_program_there(hosts):
    script = "export DATA=$(mktemp -p /dev/shm); echo x > $DATA; there 'hostname; cat $DATA'"
    assert lines(hosts, f"{script}; rm $DATA") == ["master", "x"]


@pytest.mark.parametrize(
    ("script", "holder"),
    [
        ("echo x > $(cat name); there 'cat $(cat name)'", "the master"),
        ("there 'echo x > $(cat name)'; cat $(cat name)", "node."),
        ("python3 -c $attach & python3 -c $attach; wait", "node."),
        ("echo x > $(cat name); there 'test -e $(cat name)'", "the master"),
        ("there 'echo x > $(cat name)'; test -e $(cat name)", "node."),
        ("echo x > $(cat name); ln -s $(cat name) data; there 'test -e d\\ata'", "the master"),
        ("ln -s $(cat name) data; there 'echo x > d\\ata'; cat data", "node."),
        ("echo x > $(cat name); there 'n=$(cat name); cd ${n%/*}; cat ${n##*/}'", "the master"),
        ("there 'mkdir $(cat name); touch $(cat name)/a'; test -d $(cat name)", "node."),
        (
            "there 'mkdir $(cat name); touch $(cat name)/a'; mkdir $(cat name); ls $(cat name)",
            "node.",
        ),
        ("there 'mkdir -m 700 $(cat name); touch $(cat name)/a'; test -e $(cat name)/a", "node."),
    ],
)
def test_shared_memory_that_another_host_has_fails_the_job(hosts, clears_memory, script, holder):
    attach = """import ctypes, os, time
name = open("name").read().strip()[8:].encode()
ctypes.CDLL(None).shm_open(name, os.O_CREAT | os.O_RDWR, 0o600); os.mkdir(str(os.getpid()))
while len(os.listdir()) < 3: time.sleep(0.01)"""
    script = script.replace("python3 -c $attach", f"/usr/bin/python3 -c {shlex.quote(attach)}")
    script = f"set +e; echo /dev/shm/${{PWD##*/}} > name; {script}; true"
    status, said = hosts.attempt("alice", job(script, "--slots=2"))
    assert status and re.search(rf"bpspool: .*/dev/shm/job\S+ is on {holder}, .*`stay`", said)


def test_a_listing_of_shared_memory_that_would_miss_a_name_fails_the_job(hosts, clears_memory):
    script = "there 'f=/dev/s\\hm/made; touch $f'; ls /dev/shm || true"
    status, said = hosts.attempt("alice", job(script))
    assert status and "a part of /dev/shm is on node" in said


def test_nodes_may_each_keep_their_own_names_in_one_directory_of_shared_memory(
    hosts, clears_memory
):
    use = "there 'd=/dev/s\\hm/each; mkdir -p $d; hostname > $d/$(hostname); cat $d/$(hostname)'"
    assert sorted(lines(hosts, f"{use}; {use}", "--slots=2")) == ["node1", "node2"]


def test_what_an_earlier_job_has_left_in_shared_memory_is_not_read(hosts, clears_memory):
    for node in ("node1", "node2"):
        hosts.shell("alice", "echo old > /dev/shm/kept", node)
    status, said = hosts.attempt(
        "alice", job("echo new > /dev/shm/kept; there 'cat /dev/s\\hm/kept'")
    )
    assert status and "/dev/shm/kept is on the master" in said and "old" not in said.split()


def test_a_pipe_tells_of_stores_into_a_large_mapping_both_ways(hosts):
    """Each side adds one to what the other has stored, in a page that it has stored into before."""
    program = """import mmap, sys
with open("big", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
mine = int(sys.argv[1])
assert not sum(mapped[4_000_001:8_000_000:4096])
if mine:
    print(flush=True)
for _ in range(20):
    sys.stdin.readline()
    mapped[mine * 3_000_000] = mapped[(1 - mine) * 3_000_000] + 1
    print(flush=True)
if not mine:
    sys.stdin.readline()"""
    script = f"""truncate -s 8M big; mkfifo back; cp /usr/bin/python3 here
    program={shlex.quote(program)}
    ./here -c "$program" 1 < back | /usr/bin/python3 -c "$program" 0 | cat > back
    od -An -tu1 -j3000000 -N1 big"""
    assert lines(hosts, script, "--stay=here") == ["40"]


def test_a_name_in_shared_memory_is_free_again_once_it_is_removed(hosts):
    use = "there 'hostname; f=/dev/s\\hm/x; echo x > $f; rm $f'"
    assert sorted(lines(hosts, f"{use}; {use}", "--slots=2")) == ["node1", "node2"]


def test_programs_on_one_node_can_meet_at_a_pipe_or_socket(hosts):
    script = """there 'mkfifo pipe; echo through > pipe & cat pipe'
    /usr/bin/python3 -c 'import multiprocessing as m; print(m.Manager().list([7]))'"""
    assert lines(hosts, script) == ["through", "[7]"]


def test_files_are_served_with_the_owners_rights(hosts):
    hosts.shell("bob", "umask 077; echo private > /tmp/bobs")
    script = """there 'hostname; cat /tmp/bobs || touch ~bob/x || touch /tmp/made' 2>&1
    stat -c %U /tmp/made"""
    node, read, written, owner = lines(hosts, script)
    assert (node[:4], owner) == ("node", "alice")
    assert read.endswith("Permission denied")
    assert written.endswith("Permission denied")


def test_a_local_tree_and_the_kernels_trees_stay_the_nodes(hosts):
    script = """touch /dev/shm/torch_1; echo x > in; sort -o /opt/local/out in
    ls /opt/local; there 'ls /opt/local /dev/s[h]m'"""
    assert lines(hosts, script) == ["/dev/shm:", "", "/opt/local:", "out"]


@pytest.mark.parametrize("victim", ["", "view_mounter", "viewfs"])
def test_the_view_is_private_and_ends_with_its_job(hosts, victim):
    ready, go = (f"/home/alice/{name}-{victim}" for name in ("ready", "go"))
    waits = f"there 'touch {ready}; until [ -e {go} ]; do sleep 0.05; done'"
    with hosts.start_shell("alice", job(f"{waits} 2>/dev/null || true; there true")):
        try:
            eventually(lambda: hosts.attempt("alice", f"test -e {ready}")[0] == 0)
            assert len(hosts.shell("root", VIEW_PROGRAMS).splitlines()) >= 3
            for node in ("node1", "node2"):
                assert "fuse.bpspool" not in hosts.shell("bob", "cat /proc/mounts", node)
            if victim:
                kill(hosts, victim)
        finally:
            hosts.attempt("alice", "qdel -u alice" if victim else f"touch {go}")
    eventually(lambda: not hosts.shell("root", VIEW_PROGRAMS))


def test_a_named_node_gets_the_jobs_directory_and_keeps_its_tmp(hosts):
    for node in ("node1", "node2"):
        hosts.shell("alice", "echo staged > /tmp/staged", node)
    script = """mkdir /tmp/job; cd /tmp/job; echo input > in
    echo 'cat in /tmp/staged > $TMPDIR/out; cat $TMPDIR/out; rm $TMPDIR/out' > job.sh
    bpspool run --placement node sh job.sh; qrsh -cwd sh job.sh
    BPSPOOL_PLACEMENT=node qsub -cwd -sync y -o log job.sh > /dev/null; cat log"""
    assert hosts.shell("alice", script).split() == ["input", "staged"] * 3
    eventually(lambda: not hosts.shell("alice", "ls -A ~/.cache/bpspool"))
    for node in ("node1", "node2"):
        eventually(lambda node=node: "job" not in hosts.shell("alice", "ls /tmp", node))
