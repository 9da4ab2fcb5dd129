"""Signals a process of an attempt that is named by the pid that it has within the attempt."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nodeagent.protocol import system_calls


def signal_members(members: Collection[int], uid: int, target: int, number: int) -> bool:
    """`target` is a pid, or minus a process group, as for kill(). Returns whether any was found."""
    found = False
    for pid in sorted(members, key=lambda pid: pid != target):
        with suppress(OSError):
            found |= _is_meant(pid, uid, target) and _signal(pid, uid, target, number)
        if found and target > 0:
            break
    return found


def _signal(pid: int, uid: int, target: int, number: int) -> bool:
    """It is looked at again through a descriptor, in case its pid has passed to another process."""
    process = system_calls.pidfd_open(pid)
    try:
        if is_meant := _is_meant(pid, uid, target):
            system_calls.pidfd_send_signal(process, number)
        return is_meant
    finally:
        os.close(process)


def _is_meant(pid: int, uid: int, target: int) -> bool:
    """The second of a process's numbers is the one in a namespace just below the agent's."""
    lines = (line.partition(b":") for line in Path(f"/proc/{pid}/status").read_bytes().split(b"\n"))
    status = {name: values.split() for name, _, values in lines}
    numbers = status[b"NSpid" if target > 0 else b"NSpgid"][:2]
    return int(numbers[-1]) == abs(target) and int(status[b"Uid"][0]) == uid
