"""Runs the admin's prolog, epilog and health check on this host, as the agent's own user."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress

from nodeagent.protocol import system_calls
from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import RunScript, ScriptEnded, ScriptKind

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
REMEMBERED = 4096  # Scripts that have passed, so that a repeated order does not run one again.
TAIL_BYTES = 1000


class NodeScripts:
    def __init__(self, report: Callable[[ScriptEnded], None]) -> None:
        self._report = report
        self._running: dict[tuple[AttemptId | None, ScriptKind], asyncio.Task[None]] = {}
        self._passed: dict[tuple[AttemptId | None, ScriptKind], None] = {}

    def run(self, order: RunScript) -> None:
        key = order.attempt, order.kind
        if key in self._passed:
            self._report(ScriptEnded(order.kind, order.attempt))
        elif key not in self._running:
            self._running[key] = asyncio.get_running_loop().create_task(self._run(order))

    async def _run(self, order: RunScript) -> None:
        prolog = self._running.get((order.attempt, ScriptKind.PROLOG))
        if prolog and order.kind is ScriptKind.EPILOG:  # Its job has given up on another node.
            await prolog
        try:
            failure = await _failure_of(order) if order.argv else ""
        except OSError as error:
            failure = f"cannot run {order.argv[0]}: {error.strerror}"
        del self._running[order.attempt, order.kind]
        if order.attempt and not failure:
            self._passed[order.attempt, order.kind] = None
            if len(self._passed) > REMEMBERED:
                del self._passed[next(iter(self._passed))]
        self._report(ScriptEnded(order.kind, order.attempt, failure))


async def _failure_of(order: RunScript) -> str:
    """How it ended and its last line, or nothing if it passed."""
    # A pipe would stay open in any daemon that the script has started.
    with open(system_calls.memfd_create("script output"), "rb") as output:
        # It stays in the agent's session, or it would pass for an orphan of some job.
        script = await asyncio.create_subprocess_exec(
            *order.argv,
            env={"PATH": PATH, **order.variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            status = await asyncio.wait_for(script.wait(), order.timeout)
            ending = f"status {status}" if status >= 0 else f"signal {-status}"
        except TimeoutError:
            status, ending = 1, f"no end within {order.timeout:g} s"
        finally:
            if script.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)
        if not status:
            return ""
        output.seek(max(0, os.fstat(output.fileno()).st_size - TAIL_BYTES))
        said = output.read(TAIL_BYTES).decode(errors="replace").strip().rpartition("\n")[2]
        return f"{said} ({ending})" if said else ending
