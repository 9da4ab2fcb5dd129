"""Makes the same random file calls on a disk and through views, and stops where they differ.

    random_calls.py FIRST_SEED-LAST_SEED CALLS HOST...

A host is a folder that shows the master's files: `master` itself, or a view. Each call goes to one
of them, and to the folder `disk`. When the host changes, the views are told, as a keeper would tell
them of bytes in a pipe. It prints the calls that have succeeded at least once.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat
import struct
import sys
from collections import Counter

DATA, SOFTWARE = ("a", "b", "c", "d"), ("a", "b", "lib.so", "site-packages")
SIZES = (0, 1, 100, 4096, 5000, 70_000, 140_000, 1_300_000)
ABSENT = ("ENOENT", "ENOTDIR", "ELOOP")
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def facts(status):
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    # A time that a call has set is in the distant past. The others differ between the two sides.
    modified = status.st_mtime_ns if status.st_mtime < 1e6 else None
    return oct(status.st_mode), status.st_nlink, size, modified, status.st_uid


def listing(path):
    with os.scandir(path) as entries:
        return sorted(
            (e.name, e.is_symlink(), is_numbered_alike(e)) for e in entries if e.name[0] != "."
        )


def is_numbered_alike(entry):
    try:
        return entry.inode() == entry.stat(follow_symlinks=False).st_ino
    except PermissionError:
        return None


def whole_file(path):
    with open(path, "rb") as file:
        return hash(file.read())


def write_file(path, mode, data):
    with open(path, mode) as file:
        return file.write(data)


def store_mapped(fd, offset, data):
    with mmap.mmap(fd, 0) as pages:
        offset %= len(pages)
        before = hash(pages[:])
        pages[offset : offset + len(data)] = data[: len(pages) - offset]
        return before


def record_lock(fd, command, kind, start, length):
    answer = fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, 0, start, length, 0))
    return struct.unpack("hhqqi4x", answer)[0] == fcntl.F_UNLCK


class Trial:
    def __init__(self, seed, hosts):
        self.random = random.Random(seed)
        self.names = SOFTWARE if seed % 2 else DATA
        self.top = f"seed{seed}"
        self.hosts, self.host = hosts, hosts[0]
        self.files = []  # Each is its host, and its descriptors there and on the disk.
        self.seen = ["a"]
        for side in "disk", "master":
            os.makedirs(f"{side}/{self.top}")

    def move_to(self, host):
        for view, word in (self.host, "user.flush"), (host, "user.refresh"):
            if host != self.host and view != "master":
                checked(libc.getxattr(f"{view}/.bpspool-view".encode(), word.encode(), None, 0))
        self.host = host

    def path(self):
        known, name = self.random.choice(self.seen[-12:]), self.random.choice(self.names)
        path = self.random.choice([known, known, known, name, f"{known}/{name}"])
        return path if path.count("/") < 3 else name

    def data(self):
        return self.random.randbytes(self.random.choice(SIZES[: self.random.choice([4, 6, 8])]))

    def call_by_name(self):
        """Gives the call's name, a function of the two paths, and those."""
        choose, data, one = self.random.choice, self.data(), self.path()
        mode = choose([0o777, 0o755, 0o700, 0o700, 0o700, 0o644, 0o600, 0o400, 0o300, 0])
        flags, size, access = choose([0, 0, 1, 2]), choose(SIZES), choose(range(8))
        how, target, key = (
            choose(["wb", "ab", "xb", "r+b"]),
            choose(self.names),
            choose(["user.a", "user.b"]),
        )
        calls = {
            "stat": lambda p, _: facts(os.stat(p)),
            "lstat": lambda p, _: facts(os.lstat(p)),
            "access": lambda p, _: os.access(p, access),
            "list": lambda p, _: listing(p),
            "list parent": lambda p, _: listing(os.path.dirname(p)),
            "read": lambda p, _: whole_file(p),
            "write": lambda p, _: write_file(p, how, data),
            "mkdir": lambda p, _: os.mkdir(p),
            "rmdir": lambda p, _: os.rmdir(p),
            "unlink": lambda p, _: os.unlink(p),
            "symlink": lambda p, _: os.symlink(target, p),
            "readlink": lambda p, _: os.readlink(p),
            "link": lambda p, q: os.link(p, q),
            "rename": lambda p, q: checked(
                libc.renameat2(-100, p.encode(), -100, q.encode(), flags)
            ),
            "chmod": lambda p, _: os.chmod(p, mode),
            "truncate": lambda p, _: os.truncate(p, size),
            "utime": lambda p, _: os.utime(p, ns=(1, size + 7), follow_symlinks=False),
            "setxattr": lambda p, _: os.setxattr(p, key, data[:50], flags),
            "getxattr": lambda p, _: os.getxattr(p, key),
            "listxattr": lambda p, _: sorted(os.listxattr(p)),
            "removexattr": lambda p, _: os.removexattr(p, key),
        }
        name = choose([*calls, "write", "write", "read", "read", "lstat", "mkdir", "unlink"])
        other = choose([self.path(), target])
        sides = [
            [f"{side}/{self.top}/{path}" for path in (one, other)] for side in (self.host, "disk")
        ]
        self.compare(f"{name} {one} {other}", calls[name], *sides)
        if os.path.lexists(sides[1][0]):
            self.seen.append(one)

    def open(self):
        flags = self.random.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
        for flag in (
            os.O_CREAT,
            os.O_CREAT,
            os.O_APPEND,
            os.O_TRUNC,
            os.O_EXCL,
            os.O_NOFOLLOW,
            os.O_SYNC,
        ):
            flags |= flag * (self.random.random() < 0.2)
        # Software that is open for reading keeps its content if another host replaces it.
        if len(self.hosts) > 1 and self.names != DATA and not flags & os.O_ACCMODE:
            flags |= os.O_RDWR
        path, opened = self.path(), []
        sides = [[f"{side}/{self.top}/{path}"] for side in (self.host, "disk")]
        self.compare(f"open {path} {flags:o}", lambda p: opened.append(os.open(p, flags)), *sides)
        if opened:
            self.files.append((self.host, *opened))

    def call_on_file(self):
        choose, data = self.random.choice, self.data()
        host, *descriptors = file = choose(self.files)
        self.move_to(host)
        offset, size = choose(SIZES) + choose([0, 0, 17]), choose(SIZES)
        mode, start, length = choose([0, 1, 3]), choose(range(4)), choose(range(3))
        kind = choose([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK])
        operation = choose([fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_UN]) | fcntl.LOCK_NB
        calls = {
            "fstat": lambda fd: facts(os.fstat(fd)),
            "pread": lambda fd: hash(os.pread(fd, size, offset)),
            "pwrite": lambda fd: os.pwrite(fd, data, offset),
            "end": lambda fd: os.lseek(fd, 0, os.SEEK_END),
            "ftruncate": lambda fd: os.ftruncate(fd, size),
            "fchmod": lambda fd: os.fchmod(fd, 0o640),
            "fsync": os.fsync,
            "fallocate": lambda fd: checked(
                libc.fallocate(fd, mode, *map(ctypes.c_long, (offset, size)))
            ),
            "map": lambda fd: store_mapped(fd, offset, data[:5000]),
            "flock": lambda fd: fcntl.flock(fd, operation),
            "lock": lambda fd: record_lock(fd, fcntl.F_OFD_SETLK, kind, start, length),
            "test lock": lambda fd: record_lock(
                fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length
            ),
            "close": os.close,
        }
        name = choose([*calls, "pread", "pread", "pwrite"]) if len(self.files) < 6 else "close"
        # Where a directory ends is the disk's own affair, and its locks need the hook.
        if name != "close" and stat.S_ISDIR(os.fstat(descriptors[1]).st_mode):
            name = choose(["fstat", "pread"])
        self.compare(f"{name} {descriptors[0]} {offset} {size}", calls[name], *zip(descriptors))
        if name == "close":
            self.files.remove(file)

    def compare(self, label, call, ours, theirs):
        answers = []
        for arguments in ours, theirs:
            try:
                answers.append(call(*arguments))
            except OSError as error:
                answers.append(errno.errorcode[error.errno])
            except ValueError as error:
                answers.append(str(error))
        log.append(f"{self.host}: {label} -> {answers[0]}")
        if not isinstance(answers[1], str):
            successes[label.split()[0]] += 1
        # If both of a call's paths are at fault, the kernel may meet the faults in another order.
        if label.startswith(("rename", "link")) and answers[1] == "EACCES" and answers[0] in ABSENT:
            return
        if answers[0] != answers[1]:
            sys.exit("\n".join([*log[-40:], f"{self.top}: the disk gave {answers[1]}"]))

    def step(self):
        if self.random.random() < 0.3:
            self.move_to(self.random.choice(self.hosts))
        chance = self.random.random()
        if chance < 0.1:
            self.open()
        elif chance < 0.4 and self.files:
            self.call_on_file()
        else:
            self.call_by_name()


log, successes = [], Counter()

if __name__ == "__main__":
    first, last = map(int, sys.argv[1].split("-"))
    for seed in range(first, last + 1):
        trial = Trial(seed, sys.argv[3:])
        for host in trial.hosts:
            trial.move_to("master")
            trial.move_to(host)
        for _ in range(int(sys.argv[2])):
            trial.step()
        for _, *descriptors in trial.files:
            for fd in descriptors:
                os.close(fd)
        log.clear()
    print(*sorted(successes))
