"""Sends view_server seeded requests, both plausible and damaged, as root can for long with

    unshare --mount python -m tests.nodeagent.view.fuzz EMPTY_FOLDER FIRST_SEED LAST_SEED

The server must answer each whole request, end cleanly, and touch nothing outside its root. It runs
without rights, on a small tmpfs. scripts/sanitize runs this with the server under the sanitizers.
"""

import os
import random
import resource
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

from nodeagent.directory import NATIVE
from tests.nodeagent.view.mounted import NOBODY
from tests.nodeagent.view.requests import TYPES, Request, framed, unframed

NAMES = (b"a", b"b", b"d", b"lib", b"out", b"user.x")
BAD_NAMES = (b"", b".", b"..", b"../outside", b"out/kept", b"/", b"x" * 300, b"\xff\n")
EDGES = (0, 1, 4095, 4096, 1 << 20, (1 << 20) + 1, (1 << 31) - 1, 1 << 32, (1 << 63) - 1, 1 << 63)
RECORD, LAST_ID = struct.Struct("=IHHQ"), 1 << 40


def data_for(kind, chance, size):
    def name():
        return chance.choice(BAD_NAMES if chance.random() < 0.1 else NAMES) + b"\0"

    def number():
        return chance.choice([0, 0, 1, 2, 100, -1, (1 << 30) - 1, (1 << 63) - 1])

    if "LOCK" in kind:
        return struct.pack("=qqii", number(), number(), chance.randrange(4), 1)
    if kind == "CHANGE":
        return struct.pack("=IIqqqq", *[(1 << 32) - 1] * 2, *(number() for _ in range(4)))
    if kind == "MERGE":
        return chance.randbytes(min(size + (size + 7) // 8, 20_000))
    if kind == "SYMLINK":
        return name() + chance.choice([b"../outside\0", b"../outside/kept\0", b"..\0", b"a\0"])
    return struct.pack("=q", number()) if kind == "COPY" else name() + name()


def request(chance, number):
    def field(usual, bits=64):
        edge = chance.choice([*EDGES, -1]) % (1 << bits)
        return edge if chance.random() < 0.05 else usual

    kind = chance.choice([*TYPES, *["LOOKUP", "CREATE", "OPEN"] * 3])
    node, other = (chance.choice([1, chance.randrange(1, 3 + number // 12)]) for _ in range(2))
    size = chance.choice([0, 1, 100, 9000])
    data = bytearray(data_for(kind, chance, size))
    if chance.random() < 0.1:
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([1, 99])] = chance.randbytes(chance.randrange(3))
    flags = chance.choice([0, 1, 2, 3, 3, 67, chance.randrange(256)])
    mode = chance.choice([0o777, 0o777, 0o10700, 0, 1, 3, 4]) if kind != "CHANGE" else 0o700
    wide = map(field, (node, chance.randrange(1, 6), other, chance.choice([0, 5000]), size))
    narrow = (field(value, 32) for value in (flags, mode, 0o22))
    return Request(field(TYPES.index(kind), 32), number, *wide, *narrow, bytes(data))


def in_frames(chance, stream):
    """Each may repeat bytes, as after a change of ways."""
    end = 0
    while end < len(stream):
        start = max(0, end - chance.choice([0, 0, 1, 5000]))
        piece = stream[start : start + chance.choice([0, 1, 100, 6000, 100_000])]
        end = max(end, start + len(piece))
        yield framed(piece, start)


def replies(stream):
    at = 0
    while at < len(stream):
        length, kind, _, subject = RECORD.unpack_from(stream, at)
        assert RECORD.size <= length <= len(stream) - at
        if kind == 0:
            yield subject, struct.unpack_from("=i", stream, at + RECORD.size)[0]
        at += length


def state_of(path):
    status = path.stat()
    return status.st_mode, status.st_ctime_ns, status.st_nlink


def try_seed(folder, seed):
    """Gives the types of the requests that succeeded."""
    chance = random.Random(seed)
    root, outside = folder / "root", folder / "outside"
    for path in root, root / "d", outside:
        path.mkdir()
    for path in root / "a", outside / "kept":
        path.write_bytes(bytes(20_000))
    os.mkfifo(root / "user.x")
    (root / "out").symlink_to("../outside")
    for path in folder.rglob("*"):
        os.lchown(path, NOBODY["user"], NOBODY["group"])
    before = [*map(state_of, (folder, outside, outside / "kept"))]
    asked = [request(chance, number) for number in range(1, 600)]
    stream = b"".join(map(bytes, [*asked, Request(TYPES.index("SYNC"), LAST_ID)]))
    argv = [NATIVE / "view_server", root, "prefix=a", "packages=*/b", "memory=d", f"nfs={root}"]
    junk = chance.randbytes(chance.randrange(200))
    frames = b"".join(in_frames(chance, stream))
    frames += framed(junk, len(stream)) if seed % 2 else junk
    done = subprocess.run(argv, input=frames, capture_output=True, timeout=60, **NOBODY)
    refused = done.returncode == 1 and b"makes no sense" in done.stderr
    assert done.returncode == 0 or refused, f"seed {seed}: {done.returncode} {done.stderr}"
    errors = dict(replies(unframed(done.stdout)))
    slow = {TYPES.index(kind) for kind in ("FSYNC", "DIGEST", "LOCK")}
    owed = {each.id for each in asked if each.type not in slow} | {LAST_ID}
    assert owed <= errors.keys(), f"seed {seed}: no reply to {owed - errors.keys()}"
    assert before == [*map(state_of, (folder, outside, outside / "kept"))], f"seed {seed}"
    return [TYPES[each.type] for each in asked if errors.get(each.id) == 0]


def main(folder, first, last):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
    succeeded = Counter()
    for seed in range(first, last + 1):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "fuzz", folder], check=True)
        try:
            succeeded.update(try_seed(folder, seed))
        finally:
            subprocess.run(["umount", folder], check=True)
    print(*sorted(succeeded))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
