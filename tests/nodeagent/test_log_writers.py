"""A log writer writes no entry twice, and leaves none out."""

import asyncio
import os

from nodeagent.core.state import AgentState
from nodeagent.directory import Directory
from nodeagent.log_writers import LogWriters
from nodeagent.process.launcher import Launcher
from nodeagent.protocol.attempt import User
from nodeagent.protocol.messages import Append, LogEntry

USER = User("me", os.getuid(), os.getgid())


def append(folder, *entries, until=lambda: True):
    async def run():
        directory, done = Directory(folder / "agent"), asyncio.Queue()
        log_writers = LogWriters(
            directory,
            Launcher(directory, AgentState("master", None, is_master=True)),
            done.put_nowait,
        )
        batch = (LogEntry((n, 0), bytes(folder / name), b"%d\n" % n) for n, name in entries)
        log_writers.append(Append(USER, tuple(batch)))
        async with asyncio.timeout(60):
            report = await done.get()
            while not until():
                await asyncio.sleep(0.02)
        return report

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


def test_entries_that_a_log_refused_arrive_in_order_after_a_restart(tmp_path):
    append(tmp_path, (1, "late/log"), (2, "log"), (3, "late/log"))
    append(tmp_path, (3, "late/log"), (4, "late/log"), (5, "log"))
    (tmp_path / "late").mkdir()
    backlogs = tmp_path / "agent" / "backlogs"
    append(tmp_path, (6, "log"), until=lambda: not any(backlogs.glob("*/*")))
    append(tmp_path, (1, "late/log"), (3, "late/log"), (4, "late/log"), (7, "late/log"))
    assert (tmp_path / "late" / "log").read_text() == "1\n3\n4\n7\n"
    assert (tmp_path / "log").read_text() == "2\n5\n6\n"


def test_a_new_entry_does_not_overtake_those_that_met_a_full_disk(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    assert "No space left" in append(tmp_path, (1, "log"), (2, "log")).trouble
    (tmp_path / "log").unlink()
    append(tmp_path, (2, "log"), (3, "log"))
    append(tmp_path, (3, "log"))
    assert (tmp_path / "log").read_text() == "1\n2\n3\n"
