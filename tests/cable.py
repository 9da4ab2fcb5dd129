"""A node's connections to the master on loopback, which a test can count, break or silence."""

import socket
import threading
from contextlib import suppress


class Cable:
    """Passes connections to its address on to 127.0.0.1. While it is cut, it loses what is sent."""

    def __init__(self, address, port):
        self.cut = False
        self.refuses = False  # New connections; those that it has go on.
        self.connections = 0
        self.total, self.carried = 0, bytearray()
        self._listener, self._port, self._ends = socket.create_server((address, port)), port, []
        threading.Thread(target=self._accept, daemon=True).start()

    def snap(self):
        """Breaks the connections that it has now."""
        for end in list(self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.snap()
        for end in (self._listener, *self._ends):
            end.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                self._ends.append(near)
                self.connections += 1
                if self.refuses:
                    near.shutdown(socket.SHUT_RDWR)
                    continue
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    near.shutdown(socket.SHUT_RDWR)
                    continue
                self._ends.append(far)
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                self.total += len(data)
                if len(self.carried) < 1 << 20:
                    self.carried += data
                if not self.cut:
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
