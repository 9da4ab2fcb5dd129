"""A busy agent must hear its ghosts in the order in which their script ran them."""

import asyncio
import socket

import msgspec

from nodeagent.migration.ghosts import Ghosts
from nodeagent.moving import events, messages


def test_end_of_a_program_is_heard_before_its_successor_asks():
    """Or a plain loop would seem to need a second slot, and ask the spooler for it."""

    def ghost(address, name):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect(address)
        connection.send(msgspec.msgpack.encode(messages.Ask("1.0.1", name * 16, b"true")))
        return connection

    async def hear():
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        listener.bind("")
        listener.listen()
        heard = asyncio.Queue()
        ghosts = Ghosts("master", listener, heard.put_nowait)
        with ghost(listener.getsockname(), "a") as first:
            await heard.get()
            for message in (messages.Started(), messages.Exited(0), messages.AllEnded()):
                first.send(msgspec.msgpack.encode(message))
        with ghost(listener.getsockname(), "b"):
            order = [type(await heard.get()) for _ in range(5)]
        ghosts.close()
        return order

    order = asyncio.run(asyncio.wait_for(hear(), 30))
    assert order == [*[events.GhostSaid] * 3, events.GhostLeft, events.GhostAsked]
