"""A host's end of its ssh link. ssh starts it, with the agent's directory as its argument.

It starts the agent unless that runs, and takes the agent's connections to the master.
"""

import asyncio
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from nodeagent.protocol import layout
from nodeagent.protocol.system_calls import pidfd_open, pidfd_send_signal
from spooler.model.refusal import Refusal
from spooler.provision import host_setup
from spooler.provision.multiplexer import FRAME_BYTES, Connection, Multiplexer


async def serve(directory: Path) -> str | None:
    """Gives the reason, if the agent has ended unasked."""
    loop, stream = asyncio.get_running_loop(), await _standard_streams()
    link = Multiplexer(stream)
    os.chdir(directory)  # Its path may be too long for a socket's address.
    former = os.umask(0o177)
    await asyncio.start_unix_server(link.open, layout.SSH_SOCKET, limit=FRAME_BYTES, backlog=1024)
    os.umask(former)
    agent = pidfd_open(host_setup.agent_pid(directory) or host_setup.start_agent(directory))
    has_ended = asyncio.Event()

    def on_agent_ended() -> None:
        loop.remove_reader(agent)
        has_ended.set()

    async def obey() -> None:
        await link.told_to_leave.wait()
        with suppress(ProcessLookupError):
            pidfd_send_signal(agent, signal.Signals[layout.LEAVE_SIGNAL])

    loop.add_reader(agent, on_agent_ended)
    obeying = asyncio.create_task(obey())
    carrying, ending = asyncio.create_task(link.run()), asyncio.create_task(has_ended.wait())
    await asyncio.wait([carrying, ending], return_when=asyncio.FIRST_COMPLETED)
    if carrying.done():
        return "the master fell silent" if carrying.exception() else None
    await link.flush()
    stream[1].transport.set_write_buffer_limits(0)
    with suppress(OSError):
        await stream[1].drain()
    said = (directory / "agent.err").read_text(errors="replace").strip().rpartition("\n")[2]
    return None if obeying.done() else said.removeprefix("bpspool: ") or "its agent has ended"


async def _standard_streams() -> Connection:
    """Some servers give a command one socket for both, which asyncio cannot take for two pipes."""
    if stat.S_ISSOCK(os.fstat(0).st_mode) and os.path.sameopenfile(0, 1):
        return await asyncio.open_connection(sock=socket.socket(fileno=0), limit=FRAME_BYTES)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(FRAME_BYTES)
    protocol = asyncio.StreamReaderProtocol(reader)
    await loop.connect_read_pipe(lambda: protocol, sys.stdin.buffer)
    flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: flow, sys.stdout.buffer)
    return reader, asyncio.StreamWriter(transport, flow, None, loop)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        sys.exit(asyncio.run(serve(Path(sys.argv[1]))))
    except (Refusal, OSError, subprocess.SubprocessError) as error:
        sys.exit(str(error))
