"""Unix sockets between an agent and the programs on its host."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator

_CREDENTIALS = struct.Struct("=iII")


def packet_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


@contextlib.contextmanager
def short_address(path: str) -> Iterator[str]:
    """A socket's address holds 107 bytes, and an agent's directory may have a longer name."""
    parent, _, name = path.rpartition("/")
    folder = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{name}"
    finally:
        os.close(folder)


def connect_packets(path: str) -> socket.socket:
    """Raises OSError, and BlockingIOError if the listener has too many callers waiting."""
    connection = packet_socket()
    try:
        with short_address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def peer_credentials(connection: socket.socket) -> tuple[int, int, int]:
    """The pid, uid and gid, from the kernel."""
    option = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(option)
