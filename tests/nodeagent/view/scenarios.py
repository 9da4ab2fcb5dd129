"""What programs do to two views of one folder. test_viewfs.py runs each scenario in `mounted`.

It is a program of its own, for the system's Python, since the views' user may not see the tests'.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import re
import resource
import signal
import socket
import sqlite3
import struct
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

master, one, other = Path("master"), Path("view0"), Path("view1")
impatient = Path("view2")
SCENARIOS = {}
# It prints a byte of its table, and after a line of input one that is far away.
PROGRAM = """#include <stdio.h>
const char table[SIZE] = {[0] = BUILD, [SIZE / 2] = BUILD}, *volatile at = table;
int main(void) { printf("%d\\n", at[0]); fflush(stdout); getchar(); printf("%d\\n", at[SIZE / 2]); }
"""


def scenario(function):
    SCENARIOS[function.__name__] = function


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


@contextmanager
def raises(number):
    try:
        yield
    except OSError as error:
        found = error.errno
    else:
        found = None
    assert found == number, found


def control(view, word):
    while ctypes.CDLL(None).getxattr(bytes(view / ".bpspool-view"), word, None, 0):
        assert word == b"user.flush"  # It says to try again if the master is slow.


def refresh(view):
    control(view, b"user.refresh")


def failure(view):
    text = ctypes.create_string_buffer(5000)
    ctypes.CDLL(None).getxattr(bytes(view / ".bpspool-view"), b"user.failure", text, len(text) - 1)
    return text.value.decode()


def pid_of(view, end):
    return int(Path(f"{view}.{end}").read_text())


def start(function, *arguments):
    """In a child, which has an owner of its own for locks."""
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def succeeds(*children):
    return all(os.waitpid(child, 0)[1] == 0 for child in children)


def settle(path):
    """Only a file whose times would show another write is cached."""
    eventually(lambda: time.time() > path.stat().st_ctime + 0.05)


@scenario
def appends_from_two_hosts_stay_whole():
    def append(view, letter):
        with open(view / "log", "ab", buffering=0) as log:
            for _ in range(300):
                log.write(letter * 4999 + b"\n")

    assert succeeds(
        start(append, one, b"a"), start(append, other, b"b"), start(append, master, b"c")
    )
    lines = sorted((master / "log").read_bytes().splitlines())
    assert lines == [letter * 4999 for letter in (b"a", b"b", b"c") for _ in range(300)]


@scenario
def hosts_that_store_into_the_same_mapped_pages_lose_nothing():
    (master / "array").write_bytes(b"\xff" * 30_000)
    files = [open(host / "array", "r+b") for host in (one, other, master)]  # noqa: SIM115
    maps = [mmap.mmap(file.fileno(), 0) for file in files]
    assert len({bytes(pages) for pages in maps}) == 1
    for number, pages in enumerate(maps):
        pages[number::3] = bytes([number]) * 10_000
    for pages in maps:
        pages.flush()
    assert (master / "array").read_bytes() == b"\0\1\2" * 10_000


def mapped(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


@scenario
def hosts_that_store_into_the_same_mapped_bytes_fail_their_job():
    def count():
        here, there = mapped(master / "counter"), mapped(one / "counter")
        there[0] += 1
        here[0] += 1
        with raises(errno.EIO):
            there.flush()

    (master / "counter").write_bytes(bytes(8))
    assert succeeds(start(count))
    said = failure(one)
    assert re.match(r"!programs on two hosts changed the same bytes of .*/counter; keep", said)


@scenario
def a_lock_guards_a_mapped_counter():
    def count(host):
        counter = mapped(host / "counter")
        for turn in range(40):
            with open(host / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                counter[0] += 1
                if turn % 2:
                    fcntl.flock(lock, fcntl.LOCK_UN)

    (master / "counter").write_bytes(bytes(8))
    assert succeeds(*(start(count, host) for host in (one, one, other, master)))
    assert (master / "counter").read_bytes()[0] == 160


@scenario
def a_message_tells_of_a_store_into_a_small_mapping():
    (master / "flag").write_bytes(bytes(8))
    here, there = mapped(master / "flag"), mapped(one / "flag")
    for number in range(1, 40, 2):
        here[0] = number
        control(one, b"user.refresh")
        assert there[0] == number
        there[0] = number + 1
        control(one, b"user.flush")
        assert here[0] == number + 1


@scenario
def one_who_polls_a_file_that_it_holds_open_sees_stores_on_the_master():
    for name, size in ("small", 8), ("large", 3_000_000):
        (master / name).write_bytes(bytes(size))
        here = mapped(master / name)
        with open(one / name, "rb", 0) as there:
            for number in range(3):
                here[0] = number
                eventually(lambda: os.pread(there.fileno(), 1, 0) == bytes([number]))  # noqa: B023


def add_rows(host):
    db = sqlite3.connect(host / "db", timeout=60, isolation_level=None)
    db.execute("pragma synchronous = off")
    for _ in range(15):
        db.execute("insert into t select count(*) from t")
    db.close()


def wal_database():
    db = sqlite3.connect(master / "db")
    db.executescript("pragma journal_mode = wal; create table t(n)")
    return db


@scenario
def hosts_take_turns_with_a_database_in_wal_mode():
    wal_database().close()
    assert succeeds(*(start(add_rows, host) for host in (one, one, other, other, master)))
    db = sqlite3.connect(master / "db")
    assert [n for (n,) in db.execute("select n from t")] == list(range(75))
    assert db.execute("pragma integrity_check").fetchone() == ("ok",)


@scenario
def a_program_whose_turn_does_not_come_fails_its_job():
    with closing(wal_database()):
        add = "import sqlite3; sqlite3.connect('db').execute('insert into t values (1)')"
        done = subprocess.run([sys.executable, "-c", add], cwd=impatient)
    assert done.returncode == -signal.SIGKILL
    said = failure(impatient)
    assert re.match(r"!/.*/db-shm is shared memory, .*; keep its programs", said), said


@scenario
def flock_in_an_exported_tree_holds_against_nfs_clients():
    (master / "nfs").mkdir()
    with open(master / "nfs/lock", "w") as as_nfs_does, open(one / "nfs/lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with raises(errno.EAGAIN):
            fcntl.lockf(as_nfs_does, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_UN)
        fcntl.lockf(as_nfs_does, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with raises(errno.EAGAIN):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


@scenario
def writes_keep_their_order_whichever_way_they_go():
    (master / "nfs").mkdir()
    draw, wanted = random.Random(1), bytearray(3_000_000)
    bulk = os.open(one / "nfs/f", os.O_RDWR | os.O_CREAT)
    os.ftruncate(bulk, len(wanted))
    for turn in range(300):
        at, data = draw.randrange(2_700_000), draw.randbytes(draw.choice((10, 5000, 300_000)))
        fd = os.open(one / "nfs/f", os.O_WRONLY) if turn % 7 == 0 else os.dup(bulk)
        wanted[at : at + len(data)] = data
        os.pwrite(fd, data, at)
        if turn % 5 == 0:
            assert os.pread(bulk, 400_000, at // 2) == wanted[at // 2 :][:400_000]
        if turn % 3 == 0:
            os.close(fd)
    os.close(bulk)
    assert (master / "nfs/f").read_bytes() == wanted


@scenario
def a_write_that_fails_through_nfs_is_left_to_the_master():
    (master / "nfs").mkdir()
    resource.prlimit(pid_of(one, "client"), resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
    content = os.urandom(8_000_000)
    (one / "nfs/f").write_bytes(content)
    assert (master / "nfs/f").read_bytes() == content


@scenario
def a_write_that_fails_late_is_reported_with_its_cause():
    def write():
        fd = os.open(one / "out", os.O_WRONLY | os.O_CREAT)
        assert os.write(fd, b"x" * 2000) == 2000
        with raises(errno.EFBIG):
            os.close(fd)

    resource.prlimit(pid_of(one, "server"), resource.RLIMIT_FSIZE, (1000, 1000))
    assert succeeds(start(write))
    assert failure(one) == f"a write to {master.resolve()}/out failed: File too large"
    assert failure(one) == ""


def overwrite_while_it_runs(size):
    for build, name in (1, "solve"), (2, "new"):
        words = ["cc", "-xc", "-", f"-DBUILD={build}", f"-DSIZE={size}", "-o", master / name]
        subprocess.run(words, input=PROGRAM, text=True, check=True)
    settle(master / "solve")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([one / "solve"], **pipes) as program:
        assert program.stdout.readline() == "1\n"
        with raises(errno.ETXTBSY):
            os.open(one / "solve", os.O_WRONLY)
        (master / "solve").write_bytes((master / "new").read_bytes())
        refresh(one)
        assert subprocess.run([one / "solve"], input="", capture_output=True).stdout == b"2\n2\n"
        return program.communicate("\n")[0], program.returncode


@scenario
def a_cached_program_goes_on_with_its_build_when_it_is_overwritten():
    assert overwrite_while_it_runs(3_000_000) == ("1\n", 0)


@scenario
def a_program_too_large_for_the_cache_dies_rather_than_mix_two_builds():
    output, status = overwrite_while_it_runs(12_000_000)
    assert (output, status) == ("", -signal.SIGBUS)
    assert "solve was overwritten" in failure(one)


@scenario
def a_damaged_file_in_the_cache_is_fetched_again():
    content = os.urandom(1_500_000)
    (master / "lib.so").write_bytes(content)
    settle(master / "lib.so")
    assert (one / "lib.so").read_bytes() == content
    eventually(lambda: list(Path("cache").glob("[!.]*")))
    (cached,) = Path("cache").glob("[!.]*")
    assert cached.read_bytes() == content
    os.truncate(cached, 5)
    assert (other / "lib.so").read_bytes() == content


@scenario
def a_waiter_gets_the_lock_with_what_its_holder_wrote():
    def await_lock():
        with open(other / "f", "r+b", buffering=0) as file:
            assert file.read() == b"old"
            fcntl.lockf(file, fcntl.LOCK_EX)
            assert os.pread(file.fileno(), 9, 0) == b"newer"

    (master / "f").write_text("old")
    with open(one / "f", "r+b", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        waiter = start(await_lock)
        waits = re.compile(rf"-> OFDLCK .*:{(master / 'f').stat().st_ino} ")
        eventually(lambda: waits.search(Path("/proc/locks").read_text()))
        file.write(b"newer")
    assert succeeds(waiter)


@scenario
def a_signal_ends_the_wait_for_a_lock():
    def interrupt(*_):
        raise InterruptedError(errno.EINTR, "")

    with open(master / "f", "w") as held, open(one / "f") as file:
        fcntl.flock(held, fcntl.LOCK_EX)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with raises(errno.EINTR):
            fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.flock(held, fcntl.LOCK_UN)
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)


@scenario
def a_record_lock_names_its_holder_and_goes_with_any_close():
    def expect_holder(kind, pid):
        with open(one / "f", "r+b") as file:
            asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
            found = struct.unpack("hhqqi4x", fcntl.fcntl(file, fcntl.F_GETLK, asked))
            assert (found[0], found[4]) == (kind, pid), found

    with open(one / "f", "w+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 5, 10)
        assert succeeds(start(expect_holder, fcntl.F_WRLCK, os.getpid()))
        os.close(os.open(one / "f", os.O_RDONLY))
        assert succeeds(start(expect_holder, fcntl.F_UNLCK, 0))


@scenario
def one_who_polls_sees_changes_in_their_order():
    def change():
        for number in range(1, 40):
            eventually((master / f"seen{number - 1}").exists)
            (master / "d").rename(master / f"old{number}")
            (master / "d").mkdir()
            (master / "d/f").write_text("x" * number)
            (master / f"done{number}").touch()

    (master / "d").mkdir()
    writer = start(change)
    for number in range(1, 40):
        (one / f"seen{number - 1}").touch()
        while not (one / f"done{number}").exists():
            (one / "d/f").exists()
        assert (one / "d/f").stat().st_size == number
    assert succeeds(writer)


@scenario
def a_program_with_a_network_socket_sees_what_it_is_told_there():
    def change():
        for number in range(300):
            theirs.recv(1)
            (master / str(number)).touch()
            theirs.send(b".")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours, theirs = socket.create_connection(listener.getsockname()), listener.accept()[0]
    writer = start(change)
    for number in range(300):
        assert not (one / str(number)).exists()
        ours.send(b".")
        ours.recv(1)
        assert (one / str(number)).exists()
    assert succeeds(writer)


def files_in_a_row(name):
    """Gives their paths in a view, and a mapping of the last on the master."""
    (master / name).mkdir()
    for number in range(10, 30):
        (master / name / str(number)).write_bytes(b"old")
    with open(master / name / "29", "r+b") as last:
        stores = mmap.mmap(last.fileno(), 0)
    stores[:] = b"old"  # Only the first store into a page changes the times.
    refresh(one)
    return sorted((one / name).iterdir()), stores


def tell_by_flag(name):
    (master / name / "flag").touch()
    while not (one / name / "flag").exists():
        continue


@scenario
def a_file_that_was_opened_ahead_shows_a_store_that_was_told_of():
    def listen(listener):
        os.write(ports[1], b"%5d" % listener.getsockname()[1])
        while True:
            listener.accept()[0].close()

    ports = os.pipe()
    listener = start(lambda: listen(socket.create_server(("127.0.0.1", 0))))
    address = "127.0.0.1", int(os.read(ports[0], 5))
    ways = (
        lambda _: refresh(one),
        tell_by_flag,
        lambda _: socket.create_connection(address).close(),
    )
    try:
        for number, tell in enumerate(ways * 5):
            (*earlier, last), stores = files_in_a_row(str(number))
            assert all(path.read_bytes() == b"old" for path in earlier)
            stores[:] = b"new"
            tell(str(number))
            assert last.read_bytes() == b"new", number
    finally:
        os.kill(listener, signal.SIGKILL)


@scenario
def one_who_polls_two_files_in_turn_sees_a_store():
    paths, stores = files_in_a_row("polled")
    for number in range(1 << 30):
        stores[:] = b"old" if number < 100 else b"new"
        if [path.read_bytes() for path in paths[-2:]] == [b"old", b"new"]:
            return


@scenario
def a_name_that_was_often_missed_is_seen_before_any_later_change():
    for number in range(10):
        name = f"missed{number}"
        assert not any((one / name).exists() for _ in range(20))
        ((master, other, one)[number % 3] / name).touch()
        if number % 2:
            refresh(one)
        else:
            (master / f"flag{number}").mkdir()
            tell_by_flag(f"flag{number}")
        assert (one / name).exists()


@scenario
def a_small_file_is_read_back_as_it_was_written():
    draw, model = random.Random(1), bytearray()
    fd = os.open(one / "object", os.O_RDWR | os.O_CREAT)
    for _ in range(500):
        at, piece = draw.randrange(9000), draw.randbytes(draw.randrange(1, 300))
        model += bytes(max(0, at - len(model)))
        model[at : at + len(piece)] = piece
        os.pwrite(fd, piece, at)
        at = draw.randrange(10_000)
        assert os.pread(fd, 4096, at) == model[at : at + 4096]
    os.close(fd)
    assert (master / "object").read_bytes() == model


@scenario
def a_file_that_is_replaced_again_and_again_can_always_be_read():
    def replace():
        for number in range(1500):
            (master / "next").write_text(f"{number:05}" * (1 + number % 3))
            (master / "next").rename(master / "f")
        (master / "done").touch()

    (master / "f").write_text("00000")
    writer = start(replace)
    while not (master / "done").exists():
        text = (one / "f").read_text()
        assert text == text[:5] * (1 + int(text[:5]) % 3)
    assert succeeds(writer)


@scenario
def a_write_through_another_hard_link_is_seen():
    (master / "far").mkdir()
    (master / "f").write_text("1")
    assert (one / "f").stat().st_size == 1
    os.link(master / "f", master / "far/link")
    (master / "far/link").write_text("22")
    refresh(one)
    assert ((one / "f").stat().st_size, (one / "f").stat().st_nlink) == (2, 2)


@scenario
def nothing_stays_cached_when_inotify_overflows():
    for name in "a", "b", "f":
        (master / name).write_text("1")
        assert (one / name).stat().st_size == 1
    os.kill(pid_of(one, "server"), signal.SIGSTOP)
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 4 + 1):
        os.utime(master / "a")
        os.utime(master / "b")
    (master / "f").write_text("22")
    os.kill(pid_of(one, "server"), signal.SIGCONT)
    refresh(one)
    assert (one / "f").stat().st_size == 2


@scenario
def a_directory_stays_the_current_one_when_another_host_renames_it():
    (master / "d").mkdir()
    fd = os.open(one / "d", os.O_RDONLY)
    (master / "d").rename(master / "e")
    refresh(one)
    os.close(os.open("f", os.O_CREAT, dir_fd=fd))
    assert os.listdir(master / "e") == os.listdir(fd) == ["f"]


@scenario
def a_long_file_is_read_and_written_whole():
    content = os.urandom(21_000_001)
    with open(one / "f", "wb", buffering=0) as file:
        for at in range(0, len(content), 700_001):
            file.write(content[at : at + 700_001])
    assert (master / "f").read_bytes() == content
    for mode, size in ("rb", 1 << 20), ("r+b", 30_000), ("rb", 5000):
        with open(other / "f", mode, buffering=0) as file:
            assert b"".join(iter(lambda: file.read(size), b"")) == content  # noqa: B023


@scenario
def a_nameless_file_can_be_filled_with_holes_and_named():
    (master / "source").write_bytes(b"copied")
    fd = os.open(one, os.O_TMPFILE | os.O_RDWR, 0o640)
    with open(one / "source") as source:
        assert os.copy_file_range(source.fileno(), fd, 99, 0, 1 << 20) == 6
    assert os.lseek(fd, 0, os.SEEK_DATA) == 1 << 20
    os.link(f"/proc/self/fd/{fd}", "named", dst_dir_fd=os.open(one, os.O_RDONLY))
    assert (master / "named").read_bytes() == bytes(1 << 20) + b"copied"


@scenario
def a_program_that_waits_at_the_masters_named_pipe_is_killed():
    os.mkfifo(master / "channel")
    writer = start((master / "channel").write_text, "hello")
    reader = start((one / "channel").read_text)
    assert os.waitpid(reader, 0)[1] == signal.SIGKILL
    assert f"named pipe {master.resolve()}/channel" in failure(one)
    assert succeeds(writer)


@scenario
def a_program_that_opens_the_masters_named_pipe_both_ways_is_killed():
    def take_token():
        fd = os.open(one / "tokens", os.O_RDWR)
        os.listdir(one)
        os.read(fd, 1)

    os.mkfifo(master / "tokens")
    os.write(os.open(master / "tokens", os.O_RDWR), b"x")
    assert os.waitpid(start(take_token), 0)[1] == signal.SIGKILL
    assert f"named pipe {master.resolve()}/tokens" in failure(one)


def use_both_ways(pipe):
    """As under the hook, which has the view check it."""
    fd = os.open(pipe, os.O_RDWR)
    with raises(errno.ENODATA):
        os.getxattr(pipe.parent / ".bpspool-view", "user.check-pipe")
    return fd


@scenario
def a_program_that_writes_briefly_to_another_nodes_named_pipe_is_killed():
    os.mkfifo(master / "tokens")
    use_both_ways(one / "tokens")
    writer = start(lambda: os.write(use_both_ways(other / "tokens"), b"x"))
    assert os.waitpid(writer, 0)[1] == signal.SIGKILL
    assert f"named pipe {master.resolve()}/tokens" in failure(other)


@scenario
def two_nodes_may_use_a_named_pipe_one_after_the_other():
    os.mkfifo(master / "tokens")
    for view in one, other:
        assert succeeds(start(use_both_ways, view / "tokens"))


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
