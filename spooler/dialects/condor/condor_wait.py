"""condor_wait: follows a user log until its jobs have ended."""

import asyncio
from contextlib import suppress

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.condor import options, user_log
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.log_reader import LoggedEvent, LogReader
from spooler.dialects.condor.options import ParsedOptions
from spooler.dialects.condor.selection import Target, target
from spooler.dialects.options import Option
from spooler.model.refusal import Refusal

LOOK_SECONDS = 5  # For what is written on another user's account.
OPTIONS = (
    Option("wait", "VALUE", "Give up after this many seconds"),
    Option("num", "VALUE", "Wait for only this many jobs to end"),
    Option("status", "", "Tell of each job's progress"),
    Option("echo", "", "Print the events"),
)
_NEWS = {
    user_log.SUBMITTED: "submitted",
    user_log.TERMINATED: "completed",
    user_log.ABORTED: "aborted",
}


class LogFollower:
    def __init__(self, call: Call, line: ParsedOptions, named: Target) -> None:
        self.pending: dict[int, set[int]] = {}  # Procs by cluster.
        self.ended = 0
        self._call, self._line, self._named = call, line, named
        self._reader = LogReader(call, line.operands[0])

    async def catch_up(self) -> None:
        async for event in self._reader.new_events():
            self._take(event)

    def _take(self, event: LoggedEvent) -> None:
        code, cluster, proc, _, headline, text = event
        if self._named.cluster not in (None, cluster) or self._named.proc not in (None, proc):
            return
        if code == user_log.SUBMITTED:
            self.pending.setdefault(cluster, set()).add(proc)
        elif code in _NEWS and proc in self.pending.get(cluster, ()):
            self.ended += 1
            self.pending[cluster].remove(proc)
            if not self.pending[cluster]:
                del self.pending[cluster]
        if "echo" in self._line:
            self._call.out(text)
        started = printable(headline).removeprefix("Job ").replace("host:", "host")
        news = started if code == user_log.EXECUTING else _NEWS.get(code)
        if "status" in self._line and news:
            self._call.out(f"{cluster}.{proc}.0 {news}\n")


@reporting
async def condor_wait(call: Call) -> int:
    line = options.parse(call.arguments, OPTIONS)
    named = target(line.operands[1]) if len(line.operands) == 2 else Target()
    if len(line.operands) not in (1, 2) or named.owner:
        raise Refusal("name a user log, and after it at most one CLUSTER or CLUSTER.PROC")
    patience, wanted = line.number("wait"), line.number("num")
    clock, reading = asyncio.get_running_loop().time, LogFollower(call, line, named)
    deadline = clock() + patience if patience else float("inf")
    while True:
        before = _unfinished(call, reading)
        await call.logs_written()
        try:
            await reading.catch_up()
        except OSError as error:
            call.err(f"Couldn't open {printable(line.operands[0])}: {error.strerror}\n")
            return 1
        if wanted and reading.ended >= wanted and reading.pending:
            call.out(f"Specified number of jobs ({wanted}) done.\n")
            return 0
        if not reading.pending and reading.ended >= (wanted or 0):
            call.out("All jobs done.\n")
            return 0
        if clock() >= deadline:
            call.out("Time expired.\n")
            return 1
        if before == _unfinished(call, reading):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(deadline, clock() + LOOK_SECONDS)):
                    await call.changed(*(number for number, count in before.items() if count))


def _unfinished(call: Call, reading: LogFollower) -> dict[int, int]:
    jobs, running = call.state.jobs, call.state.running
    return {
        number: len(jobs[number].waiting) + len(running.get(number, ())) if number in jobs else 0
        for number in reading.pending
    }
