"""Python's way to the spooler. Like the C client, it waits out a restart and asks again."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import msgpack

from nodeagent.protocol.layout import SPOOLER_SOCKET
from spooler import frames
from spooler.frames import HEADER, NUMBER, Kind
from spooler.home import SITE_HOME, Home, socket_address
from spooler.model.refusal import Refusal
from spooler.model.requests import AnyRequest, Envelope

HINT_AFTER_SECONDS = 5
FIRST_REPLY_SECONDS = 2  # However near the deadline is, a busy spooler has this long to reply,
LAST_REPLY_SECONDS = 0.5  # and then this long to finish.
BPSPOOL = (sys.executable, "-P", "-m", "spooler.admin")


class Unreachable(Refusal):
    pass


class Connection:
    def __init__(self, home: Home | None = None, patience: float | None = None) -> None:
        """With no `patience` it waits for ever, or for $BPSPOOL_TIMEOUT seconds."""
        agent = None
        if home is None:
            home = Home.find()
            agent = os.environ.get("BPSPOOL_AGENT") or home.local_agent()
        self._socket = Path(agent, SPOOLER_SOCKET) if agent else home.socket
        self._may_start = home.private and not agent and patience != 0
        self._stopped = home.stopped
        self._patience = _patience_from_environment() if patience is None else patience

    def replies(
        self, request: AnyRequest, deadline: float | None = None, identity: bytes = b""
    ) -> Iterator[bytes]:
        """After a restart they come again from the first. Raises TimeoutError at the deadline.

        Requests with one `identity` are carried out once.
        """
        repeated, attempt = bool(identity), os.environ.get("BPSPOOL_ATTEMPT", "")
        identity = identity or os.urandom(16)
        while True:
            body = msgpack.encode(Envelope(identity, repeated, attempt, request))
            with self._dial(deadline) as line, line.makefile("rb") as reader:
                with suppress(ConnectionError):  # A refusal may still wait to be read.
                    line.sendall(frames.frame(Kind.QUERY, bytes([frames.VERSION]) + body))
                complaint, replied = "", False
                limit = _no_sooner(deadline, FIRST_REPLY_SECONDS)
                while received := _receive(line, reader, limit):
                    kind, payload = received
                    if kind == Kind.REPLY:
                        if not replied:
                            replied, limit = True, _no_sooner(deadline, LAST_REPLY_SECONDS)
                        yield payload
                    elif kind == Kind.NOTICE and payload.startswith(b"hint: waiting"):
                        print(payload.decode(errors="replace"), end="", file=sys.stderr)
                    elif kind != Kind.EXIT:
                        complaint += payload.decode(errors="replace")
                    elif NUMBER.unpack(payload)[0]:
                        raise Refusal(complaint.strip().removeprefix("bpspool: "))
                    else:
                        print(complaint, end="", file=sys.stderr)  # Advice, if anything.
                        return
            repeated = True
            self._may_start &= not self._stopped.exists()
            time.sleep(0.02)

    def start_if_private(self) -> None:
        if self._may_start:
            self._dial(None).close()

    def _dial(self, deadline: float | None) -> socket.socket:
        start, hinted, folder = time.monotonic(), False, self._socket.parent
        while True:
            line = socket.socket(socket.AF_UNIX)
            try:
                with socket_address(self._socket) as address:
                    line.connect(address)
                return line
            except OSError as error:
                line.close()
                if self._may_start:
                    self._start_private_spooler()
                    continue
                never_ran = isinstance(error, FileNotFoundError) and folder == SITE_HOME
                if not (isinstance(error, ConnectionRefusedError) or never_ran):
                    cure = "run `bpspool up`, or correct BPSPOOL_HOME"
                    raise Unreachable(
                        f"no spooler in {folder} ({error.strerror}); {cure}"
                    ) from None
            waited = time.monotonic() - start
            if waited >= self._patience:
                raise Unreachable(f"the spooler in {folder} is not running; run `bpspool up`")
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError
            if waited >= HINT_AFTER_SECONDS and not hinted:
                hinted = True
                print(f"hint: waiting for the spooler in {folder}", file=sys.stderr)
            time.sleep(min(0.25, 0.01 + waited / 4))

    def _start_private_spooler(self) -> None:
        self._may_start = False
        done = subprocess.run([*BPSPOOL, "up", "--quiet"], stderr=subprocess.PIPE, text=True)
        if done.returncode:
            raise Unreachable(done.stderr.strip().removeprefix("bpspool: "))


def _no_sooner(deadline: float | None, seconds: float) -> float | None:
    return None if deadline is None else max(deadline, time.monotonic() + seconds)


def _receive(
    line: socket.socket, reader: BinaryIO, deadline: float | None
) -> tuple[int, bytes] | None:
    if deadline is not None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        line.settimeout(left)
    try:
        header = reader.read(HEADER.size)
        if len(header) < HEADER.size:
            return None
        length, kind = HEADER.unpack(header)
        payload = reader.read(length)
    except ConnectionError:
        return None
    return (kind, payload) if len(payload) == length else None


def _patience_from_environment() -> float:
    text = os.environ.get("BPSPOOL_TIMEOUT") or "inf"
    try:
        return float(text)
    except ValueError:
        raise Refusal(f"BPSPOOL_TIMEOUT is {text!r}; set it to a number of seconds") from None
