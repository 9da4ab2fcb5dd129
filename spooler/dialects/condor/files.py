"""The two ways to reach a submitter's files: through a client, or from a process of their own."""

import errno
import glob
import os
import subprocess
from collections.abc import Sequence
from typing import Protocol

from spooler.dialects.call import MAX_FILE, TOO_LARGE, Call


class Files(Protocol):
    """Relative paths start in the directory of the submission. Failures are OSErrors."""

    async def read(self, path: bytes) -> bytes: ...

    async def mode(self, path: bytes) -> int | None: ...

    async def matches(self, pattern: bytes) -> list[bytes]:
        """In order, with a slash after each directory."""

    async def output(self, argv: Sequence[bytes]) -> tuple[int, bytes]:
        """A program's status and standard output."""

    async def pause(self) -> None:
        """Lets others run, in a long calculation."""


class ClientFiles:
    def __init__(self, call: Call) -> None:
        self._call = call

    async def read(self, path: bytes) -> bytes:
        return await self._call.read_file(path)

    async def mode(self, path: bytes) -> int | None:
        return await self._call.file_mode(path)

    async def matches(self, pattern: bytes) -> list[bytes]:
        return await self._call.glob(pattern)

    async def output(self, argv: Sequence[bytes]) -> tuple[int, bytes]:
        return await self._call.output_of(argv)

    async def pause(self) -> None:
        await self._call.flush()


class OwnFiles:
    """For a process that runs as the submitter, and so never for the spooler."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory

    async def read(self, path: bytes) -> bytes:
        with open(os.path.join(self._directory, path), "rb") as file:
            content = file.read(MAX_FILE + 1)
        if len(content) > MAX_FILE:
            raise OSError(errno.EFBIG, TOO_LARGE)
        return content

    async def mode(self, path: bytes) -> int | None:
        try:
            return os.stat(os.path.join(self._directory, path)).st_mode
        except OSError:
            return None

    async def matches(self, pattern: bytes) -> list[bytes]:
        return [
            path.rstrip(b"/") + b"/" if os.path.isdir(os.path.join(self._directory, path)) else path
            for path in sorted(glob.glob(pattern, root_dir=self._directory))
        ]

    async def output(self, argv: Sequence[bytes]) -> tuple[int, bytes]:
        done = subprocess.run(argv, cwd=self._directory, stdout=subprocess.PIPE)
        return done.returncode, done.stdout

    async def pause(self) -> None:
        pass
