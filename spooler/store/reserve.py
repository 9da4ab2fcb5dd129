"""Disk space set aside so that, when the disk fills, the jobs that were accepted can still end."""

import os
from pathlib import Path

MOST = 64 << 20
PIECES = 8


class Reserve:
    def __init__(self, path: Path) -> None:
        disk = os.statvfs(path.parent)
        self._path = path
        self._size = min(MOST, disk.f_blocks * disk.f_frsize // 4)
        path.touch(0o600)
        self._held = path.stat().st_size
        self.has_room(0)

    def has_room(self, size: int) -> bool:
        """Whether the disk can take `size` bytes of new work, beyond a whole reserve."""
        disk = os.statvfs(self._path)
        missing = self._size - self._held
        if disk.f_bavail * disk.f_frsize < missing + size + self._size // PIECES:
            return False
        if missing > 0:
            try:
                # Without fallocate, as on NFS 4.1, libc writes zeros, but not with O_APPEND.
                with self._path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, self._size)
            except OSError:  # A quota, which statvfs does not show.
                return False
            self._held = self._size
        return True

    def spend(self) -> bool:
        """Frees a piece, not all: whatever filled the disk would take the rest. False if empty."""
        if self._held == 0:
            return False
        self._held = max(0, self._held - self._size // PIECES)
        os.truncate(self._path, self._held)
        return True
