"""A node's side of the master's port. Every connection goes to the address in its join file."""

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from nodeagent.protocol.invitation import THROUGH_SSH
from nodeagent.protocol.master_port import HANDSHAKE_SECONDS
from nodeagent.protocol.messages import Hub
from nodeagent.relay.certificate import node_context
from nodeagent.relay.link import Link

_DIAL_SECONDS = 3
_NEXT_ADDRESS_SECONDS = 0.25


async def dial_hub(endpoint: str, hub: Hub, new_link: Callable[[], Link]) -> Link:
    """Gives a link whose far end has shown the hub's certificate, or raises OSError."""

    def on_connected() -> Link:
        """The hub may have a thousand handshakes to do, and dialling again would add one."""
        if not deadline.expired():
            deadline.reschedule(loop.time() + HANDSHAKE_SECONDS)
        return new_link()

    loop = asyncio.get_running_loop()
    async with asyncio.timeout(_DIAL_SECONDS) as deadline:
        context = node_context(hub.certificate)
        if path := ssh_socket(endpoint):
            _, link = await loop.create_unix_connection(
                on_connected, path, ssl=context, server_hostname=""
            )
        else:
            _, link = await loop.create_connection(
                on_connected,
                *host_and_port(endpoint),
                ssl=context,
                happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS,
            )
    link.path = path
    return link


async def dial_again(link: Link | None) -> socket.socket:
    """A plain connection to the address that the link has reached. Raises OSError."""
    if not link or not (linked := link.connection()):
        raise ConnectionError("the link to the master is down")
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(linked.family))
        connection.setblocking(False)
        address = link.path or linked.getpeername()
        await asyncio.get_running_loop().sock_connect(connection, address)
        on_failure.pop_all()
    return connection


@functools.cache
def ssh_socket(endpoint: str) -> str:
    """An address that is short enough for the socket of an ipc endpoint. Empty for any other."""
    if not endpoint.startswith(THROUGH_SSH):
        return ""
    folder, name = os.path.split(endpoint.removeprefix(THROUGH_SSH))
    return f"/proc/self/fd/{os.open(folder, os.O_PATH | os.O_DIRECTORY)}/{name}"


def host_and_port(endpoint: str) -> tuple[str, int]:
    """Raises ValueError if it is not `tcp://HOST:PORT`."""
    parts = urlsplit(endpoint)
    if parts.scheme != "tcp" or not parts.hostname or not parts.port:
        raise ValueError(f"{endpoint} is not tcp://HOST:PORT")
    parts.hostname.encode("idna")
    return parts.hostname, parts.port


async def resolve(endpoint: str) -> list[str]:
    """The endpoint with each of its host's addresses, IPv4 first. Raises OSError if it has none."""
    if path := ssh_socket(endpoint):
        return [f"ipc://{path}"]
    host, port = host_and_port(endpoint)
    try:
        found = socket.getaddrinfo(host, port, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(host, port)
    addresses = sorted({str(each[4][0]) for each in found}, key=lambda text: (":" in text, text))
    return [
        f"tcp://[{text}]:{port}" if ":" in text else f"tcp://{text}:{port}" for text in addresses
    ]
