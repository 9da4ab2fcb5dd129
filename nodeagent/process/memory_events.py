"""Tells at once when a cgroup of version 2 meets its limit of memory.

The kernel kills only the largest process. While that gives its memory back, the agent can end the
rest of the job, before the script goes on without it.
"""

import asyncio
import os
import select
from collections.abc import Callable

from nodeagent.process.tree import ProcessTree


class MemoryEvents:
    def __init__(self, on_event: Callable[[ProcessTree], None]) -> None:
        self._on_event = on_event
        self._files: dict[ProcessTree, int] = {}
        self._trees: dict[int, ProcessTree] = {}
        self._changes = select.epoll()  # asyncio cannot wait for EPOLLPRI.
        asyncio.get_running_loop().add_reader(self._changes.fileno(), self._on_changes)

    def watch(self, tree: ProcessTree, cgroup: str) -> None:
        """Raises OSError."""
        file = self._files[tree] = os.open(f"{cgroup}/memory.events", os.O_RDONLY)
        self._trees[file] = tree
        self._changes.register(file, select.EPOLLPRI | select.EPOLLET)

    def forget(self, tree: ProcessTree) -> None:
        if (file := self._files.pop(tree, None)) is not None:
            del self._trees[file]
            os.close(file)

    def _on_changes(self) -> None:
        for file, _ in self._changes.poll(0):
            if tree := self._trees.get(file):
                self._on_event(tree)
