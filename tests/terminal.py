"""Reads what a pseudo-terminal shows."""

import os
import select


def read_until(fd, text):
    seen = b""
    while text not in seen:
        assert select.select([fd], [], [], 60)[0], seen
        seen += (more := os.read(fd, 4096))
        assert more, seen
    return seen
