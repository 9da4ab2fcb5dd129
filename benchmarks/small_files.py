"""Times what builds and data sets do to files: `small_files.py FOLDER` prints one line of JSON.

It is a program of its own, since it runs on a node, or on the peer's mount.
"""

import json
import shutil
import socket
import sys
import time
from pathlib import Path

STEPS = ("create", "walk", "read", "remove")


def main(root: Path) -> None:
    files = [root / f"part{number % 10}" / f"{number}.txt" for number in range(500)]

    def create() -> None:
        for part in {file.parent for file in files}:
            part.mkdir(parents=True)
        for file in files:
            file.write_text(file.name * 100)

    def walk() -> None:
        assert sum(file.stat().st_size > 0 for file in root.rglob("*.txt")) == len(files)

    def read() -> None:
        assert all(file.read_text() == file.name * 100 for file in files)

    def remove() -> None:
        shutil.rmtree(root)

    milliseconds = {}
    for name, step in zip(STEPS, (create, walk, read, remove), strict=True):
        start = time.perf_counter()
        step()
        milliseconds[name] = (time.perf_counter() - start) * 1000
    print(json.dumps([socket.gethostname(), milliseconds]))


if __name__ == "__main__":
    main(Path(sys.argv[1], "project", "data"))
