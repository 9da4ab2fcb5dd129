"""How a node tells programs that may be waiting for another from those that need nobody."""

import asyncio
import os
import signal
import subprocess

import pytest

from nodeagent.migration import meter
from nodeagent.moving.messages import Assignment, ProgramId
from nodeagent.protocol.attempt import AttemptId


async def loads_of(pid):
    """Yields what the hub would hear of the process."""
    heard = asyncio.Queue()
    watching = meter.Meter(heard.put_nowait, lambda *_: None)
    watching.watch(
        ProgramId("master", AttemptId(1, 0, 1), "ghost"), pid, Assignment((), 0, 1, False, False)
    )
    while True:
        for load in (await heard.get()).loads.programs:
            yield load


@pytest.mark.parametrize(
    ("code", "idle", "computes"),
    [
        ("sleep 1000", False, False),
        ("system 'sleep', 1000", False, False),
        ("Time::HiRes::sleep(0.3) until -e 'never'", True, False),
        ("<STDIN>", True, False),
        ("1 until -e 'never'", False, False),
        ("1 while 1", False, True),
    ],
)
def test_program_is_idle_only_if_it_may_wait_for_another(monkeypatch, code, idle, computes):
    async def settles(pid):
        in_a_row = 0
        async for load in loads_of(pid):
            in_a_row = in_a_row + 1 if (load.idle, load.computes) == (idle, computes) else 0
            if in_a_row == 5:
                return

    monkeypatch.setattr(meter, "SECONDS", 0.05)
    monkeypatch.setattr(meter, "UNCHANGED_ROUNDS", 1)
    argv = ["perl", "-MTime::HiRes", "-le", f"$| = 1; print; {code}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, process_group=0, **pipes) as program:
        try:
            program.stdout.readline()
            asyncio.run(asyncio.wait_for(settles(program.pid), 60))
        finally:
            os.killpg(program.pid, signal.SIGKILL)
