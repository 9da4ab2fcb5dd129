"""Prints what file system calls give in the current directory, to compare a view with a disk."""

import errno
import fcntl
import mmap
import os
import shutil
import sqlite3
import tempfile
from functools import partial
from pathlib import Path


def link_owner_and_times():
    os.symlink("/no/where", "link")
    os.lchown("link", os.getuid(), os.getgid())
    os.utime("link", ns=(5, 7), follow_symlinks=False)
    return os.readlink("link"), os.lstat("link").st_mtime_ns


def hard_link():
    os.link("file", "hard")
    return os.stat("file").st_nlink, os.path.samefile("file", "hard")


def read_only_creation():
    with open(os.open("fixed", os.O_CREAT | os.O_RDWR, 0o444), "wb", 0) as file:
        file.write(b"hello")
        file.truncate(2)
        os.utime(file.fileno(), ns=(1, 2))
    status = os.stat("fixed")
    return status.st_size, status.st_mode, status.st_mtime_ns


def removed_file():
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:
        file.write(b"abcdef")
        file.truncate(3)
        os.fchmod(file.fileno(), 0o640)
        os.utime(file.fileno())
        again = Path(f"/proc/self/fd/{file.fileno()}").read_text()
        return again, os.fstat(file.fileno()).st_mode, sorted(os.listdir())


def renamed_directory():
    held = os.open("full", os.O_RDONLY)
    os.rename("full", "renamed")
    return os.listdir(held)


def mapping():
    with open("mapped", "w+b") as file:
        file.truncate(10_000)
        with mmap.mmap(file.fileno(), 0) as pages:
            pages[:3] = b"abc"
    return Path("mapped").read_bytes()[:4]


def database():
    sqlite3.connect("db").executescript("pragma journal_mode=wal; create table t as select 7")
    return sqlite3.connect("db").execute("select * from t").fetchall()


def contested_lock():
    with open("file") as first, open("file") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)


def copy_with_times():
    return os.stat(shutil.copy2("file", "copy")).st_mtime_ns - os.stat("file").st_mtime_ns


CALLS = [
    partial(os.mkdir, "full"),
    partial(os.rmdir, "full"),
    partial(os.rename, "empty", "full"),
    partial(os.chown, "file", 0, 0),
    partial(os.open, "file", os.O_CREAT | os.O_EXCL | os.O_WRONLY),
    partial(os.execv, "file", ["file"]),
    *(link_owner_and_times, hard_link, read_only_creation, removed_file, renamed_directory),
    *(mapping, database, contested_lock, copy_with_times),
]

if __name__ == "__main__":
    os.makedirs("full/inner")
    os.mkdir("empty")
    Path("file").write_text("x")
    for call in CALLS:
        try:
            print(repr(call()))
        except OSError as error:
            print(errno.errorcode[error.errno])
