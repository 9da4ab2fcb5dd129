"""A link outlasts an agent that is only busy."""

import asyncio
import socket
import time

import pytest

from nodeagent.relay.link import FrameKind, Link


@pytest.mark.parametrize(("silence", "dropped"), [(10, False), (31, True)])
def test_an_agent_whose_host_still_answers_has_half_a_lease(silence, dropped):
    async def ping():
        lost = []
        with socket.create_server(("127.0.0.1", 0)) as busy:
            _, link = await asyncio.get_running_loop().create_connection(
                lambda: Link(print, lost.append), *busy.getsockname()
            )
            link.trust("node1")
            link.heard -= silence
            for _ in range(2):
                link.ping(lease=60)
                await asyncio.sleep(0)
            found = bool(lost)
            link.drop()
        return found

    assert asyncio.run(ping()) is dropped


def test_a_burst_of_slow_frames_leaves_turns_for_other_work_and_loses_none():
    async def burst():
        loop, taken, done = asyncio.get_running_loop(), [], asyncio.Event()

        def take(link, kind, number, payload):
            taken.append(number)
            if number == 0:
                loop.call_soon(taken.append, "other")
                time.sleep(0.15)
            elif number == 1:
                sender.send(FrameKind.DATA, 3)
            elif number == 3:
                done.set()

        with socket.create_server(("127.0.0.1", 0)) as server:
            address = server.getsockname()
            _, sender = await loop.create_connection(lambda: Link(print, print), *address)
            _, link = await loop.connect_accepted_socket(
                lambda: Link(take, print), server.accept()[0]
            )
        for number in range(3):
            sender.send(FrameKind.DATA, number)
        await done.wait()
        sender.drop()
        link.drop()
        return taken

    assert asyncio.run(burst()) == [0, "other", 1, 2, 3]
