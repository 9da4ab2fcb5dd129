"""The programs that the client becomes: a ghost for one node, and the fan-out for several."""

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from spooler.dialects.attach import ghost_command
from spooler.dialects.bproc import fan_out
from spooler.dialects.bproc.node_list import label
from spooler.dialects.call import Call
from spooler.model.node import Node

_FAN_OUT = Path(fan_out.__file__)
_FAN_OUT_SOURCE = _FAN_OUT.read_bytes()


def ghost(call: Call, node: Node) -> list[bytes]:
    """The words that go before a program to run it on the node."""
    *head, separator = ghost_command(call, node.name, ())
    return [*head, b"--signal-255", separator]


def targets(call: Call, nodes: Sequence[Node]) -> list[fan_out.Target]:
    """A node that was lost is reported, and fails at once; the others are still served."""
    for node in nodes:
        if not node.up:
            call.notice(f"{call.command}: {label(node)} is down\n")
    lost = [b"/bin/sh", b"-c", b"exit 255"]
    return [
        (str(node.number), list(map(os.fsdecode, ghost(call, node) if node.up else lost)))
        for node in nodes
    ]


async def fan_out_command(call: Call, plan: fan_out.Plan, words: Sequence[bytes]) -> list[bytes]:
    """A node may have bpspool installed elsewhere than the master has."""
    python, program = os.fsencode(sys.executable), [bytes(_FAN_OUT)]
    if call.host != call.state.site.master:
        python = python if await call.file_mode(python) else b"python3"
        program = [b"-c", _FAN_OUT_SOURCE]
    return [python, b"-I", b"-S", *program, msgspec.json.encode(plan), *words]


async def search_path(call: Call, name: bytes, skipping: bytes | None = None) -> bytes | None:
    """Where the caller's PATH has that program, passing over folders that end in `skipping`."""
    for folder in call.environment.get(b"PATH", os.fsencode(os.defpath)).split(b":"):
        path = os.path.join(folder or b".", name)
        if not (skipping and folder.endswith(skipping)) and is_program(await call.file_mode(path)):
            return path
    return None


def is_program(mode: int | None) -> bool:
    return mode is not None and stat.S_ISREG(mode) and bool(mode & 0o111)
