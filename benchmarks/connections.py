"""Times a moved program's connections to a server on the master. It is run as that program too."""

import socket
import statistics
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

ROUNDS = 101


def connect_ms(via: Sequence[str]) -> float:
    from benchmarks.timing import call  # The moved program needs nothing of this package.

    def greet() -> None:
        with suppress(OSError):
            for _ in range(ROUNDS):
                with server.accept()[0] as connection:
                    connection.send(b"!")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=greet, daemon=True).start()
        client = ("/usr/bin/python3", "-c", Path(__file__).read_text())
        return float(call(*via, *client, str(server.getsockname()[1])))


def _time_one(port: int) -> float:
    start = time.perf_counter()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        assert connection.recv(1)
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    print(statistics.median(_time_one(int(sys.argv[1])) for _ in range(ROUNDS)))
