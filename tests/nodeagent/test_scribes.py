"""A scribe writes no entry twice, and leaves none out."""

import asyncio
import os

from nodeagent.directory import Directory
from nodeagent.launcher import Launcher
from nodeagent.protocol.attempt import User
from nodeagent.protocol.messages import Append, Entry
from nodeagent.scribes import Scribes

USER = User("me", os.getuid(), os.getgid())


def append(folder, *entries):
    async def run():
        directory, done = Directory(folder / "agent"), asyncio.Queue()
        scribes = Scribes(directory, Launcher(directory, True), done.put_nowait)
        batch = (Entry((n, 0), bytes(folder / name), b"%d\n" % n) for n, name in entries)
        scribes.append(Append(USER, tuple(batch)))
        return await done.get()

    return asyncio.run(run())


def test_a_repeated_batch_adds_only_what_is_new(tmp_path):
    append(tmp_path, (1, "log"), (2, "log"))
    append(tmp_path, (1, "log"), (2, "log"), (3, "log"))
    assert (tmp_path / "log").read_text() == "1\n2\n3\n"


def test_an_entry_that_was_begun_but_never_arrived_is_written(tmp_path):
    append(tmp_path, (1, "log"), (2, "log"))
    (tmp_path / "log").write_text("1\n")
    append(tmp_path, (1, "log"), (2, "log"))
    assert (tmp_path / "log").read_text() == "1\n2\n"


def test_a_log_that_cannot_be_opened_is_reported_and_stops_no_other(tmp_path):
    report = append(tmp_path, (1, "absent/log"), (2, "log"))
    assert "absent/log" in report.trouble and (tmp_path / "log").read_text() == "2\n"
