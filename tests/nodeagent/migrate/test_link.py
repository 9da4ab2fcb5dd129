"""A link tells a busy agent, whose kernel still answers, from one that is lost."""

import asyncio
import socket

import pytest

from nodeagent.migrate.link import Link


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
