"""The master's end of one node's ssh link. It runs ssh, and runs it again whenever that ends.

Each connection of the node's agent arrives as a channel, and is taken to the master's port.
"""

import asyncio
import logging
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import msgspec

from spooler import connection
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import ClusterStatus, StatusQuery
from spooler.provision import ssh
from spooler.provision.multiplexer import FRAME_BYTES, Connection, FrameKind, Multiplexer
from spooler.provision.ssh_links import LEAVE, LEAVE_SECONDS, SshLinks

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5  # A lease leaves time for several tries.
HOPELESS_SECONDS, HOPELESS_PAUSE = 300, 60  # Some hosts shut out whoever keeps failing to log in.
START_SECONDS = 60


class MastersEnd:
    def __init__(self, home: Home, node: str) -> None:
        self._home, self._node, self._links = home, node, SshLinks(home)
        self._address = "", 0
        self._link: Multiplexer | None = None
        self._leaving = asyncio.Event()
        self._shares_connection = True  # With the user's ControlMaster, if they have one.

    async def run(self) -> None:
        loop, this = asyncio.get_running_loop(), asyncio.current_task()
        assert this
        loop.add_signal_handler(signal.SIGTERM, this.cancel)
        loop.add_signal_handler(LEAVE, self._leave, this)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [LEAVE])
        pause, worked_at, last_trouble = FIRST_PAUSE, time.monotonic(), ""
        while await self._is_member():
            began = time.monotonic()
            try:
                trouble, was_up = await self._serve()
            except Refusal as refusal:
                trouble, was_up = str(refusal), False
            if self._leaving.is_set():
                return
            if trouble != last_trouble or was_up:
                log.warning("down: %s", last_trouble := trouble)
            if was_up and time.monotonic() - began > LONGEST_PAUSE:
                pause, worked_at = FIRST_PAUSE, time.monotonic()
            is_hopeless = time.monotonic() - worked_at > HOPELESS_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._leaving.wait(), pause)
            pause = min(2 * pause, HOPELESS_PAUSE if is_hopeless else LONGEST_PAUSE)
        log.info("%s has been removed", self._node)
        self._links.forget(self._node)

    def _leave(self, running: asyncio.Task[None]) -> None:
        """A link that is down gets one more try, since the agent may run all the same."""
        self._leaving.set()
        if self._link:
            self._link.send(FrameKind.LEAVE)
        asyncio.get_running_loop().call_later(LEAVE_SECONDS, running.cancel)

    async def _is_member(self) -> bool:
        """Also learns where the master listens. A spooler that is away has removed nobody."""

        def ask() -> ClusterStatus:
            line = connection.Connection(self._home, patience=0)
            *_, reply = line.replies(StatusQuery(), time.monotonic() + START_SECONDS)
            return msgspec.msgpack.decode(reply, type=ClusterStatus)

        try:
            status = await asyncio.to_thread(ask)
        except (Refusal, OSError):
            return self._links.get(self._node) is not None
        parts = urlsplit(status.endpoint)
        self._address = parts.hostname or "", parts.port or 0
        return any(node.name == self._node for node in status.nodes)

    async def _dial(self) -> Connection:
        try:
            return await asyncio.open_connection(*self._address, limit=FRAME_BYTES)
        except OSError:
            await self._is_member()  # A master that was restarted may have another port.
            raise

    async def _serve(self) -> tuple[str, bool]:
        """Gives why the link has ended, and whether it was ever up."""
        if not (record := self._links.get(self._node)):
            raise Refusal("its record is damaged; run `bpspool node add` again")
        argv = ssh.ssh_command(record.destination) + ssh.options(
            "ControlMaster=no", "EscapeChar=none"
        )
        argv += [] if self._shares_connection else ssh.options("ControlPath=none")
        far_end = (record.python, "-Im", "spooler.provision.link_host", record.directory)
        with tempfile.TemporaryFile() as errors:
            process = await asyncio.create_subprocess_exec(
                *argv,
                *ssh.remote(record.destination, far_end),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                limit=FRAME_BYTES,
            )
            try:
                return await self._carry(process, record.destination, errors)
            finally:
                self._link = None
                with suppress(ProcessLookupError):
                    process.terminate()

    async def _carry(
        self, process: asyncio.subprocess.Process, destination: str, errors: IO[bytes]
    ) -> tuple[str, bool]:
        """A shared connection that has gone dead hangs, so the try after a silence has its own."""
        assert process.stdin and process.stdout
        shared, self._shares_connection = self._shares_connection, True
        try:
            with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                async with asyncio.timeout(START_SECONDS):
                    await process.stdout.readuntil(f"{ssh.MARK}\n".encode())
                self._link = Multiplexer((process.stdout, process.stdin), self._dial)
                log.info("up")
                if self._leaving.is_set():
                    self._link.send(FrameKind.LEAVE)
                await self._link.run()
            async with asyncio.timeout(LONGEST_PAUSE):
                status = await process.wait()
        except TimeoutError:
            self._shares_connection = not shared
            return f"{destination} fell silent; check that `ssh {destination}` works", bool(
                self._link
            )
        errors.seek(0)
        said = errors.read()
        if status == 255 or not self._link:
            return ssh.explain(destination, said), bool(self._link)
        return said.decode(errors="replace").strip().rpartition("\n")[2] or "it has ended", True


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    os.environ.pop("BPSPOOL_ATTEMPT", None)  # It is no part of a job that has started it.
    path, name = Path(sys.argv[1]), sys.argv[2]
    with suppress(asyncio.CancelledError):
        asyncio.run(MastersEnd(Home(path, path / "bpspool.toml"), name).run())
