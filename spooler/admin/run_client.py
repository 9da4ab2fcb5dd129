"""How `bpspool run` becomes the C client.

A command line with no options comes straight here, with no parser. Imports would be most of its
time, so each is put off until it is needed.
"""

import os
import signal

_CLIENT = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + "/native/bin/client"
# A RunOptions. `private` only matters to a job that asks for slots.
_NO_OPTIONS = b'{"slots":0,"placement":null,"rules":[],"private":false,"prints_id":%b}'


def is_plain(words: list[str]) -> bool:
    """Whether it is `run` with no options, and the client will need no help to find a spooler."""
    if len(words) < 2 or words[0] != "run" or words[1].startswith("-"):
        return False
    if not (os.environ.get("BPSPOOL_TIMEOUT") or "0").isdecimal():
        return False
    if os.environ.get("BPSPOOL_HOME"):
        return True
    from spooler.home import Home

    home = Home.find()
    return not home.private or bool(home.pid("spooler"))


def run_plain(command: list[str]) -> None:
    argv, link = words_to_run(command), watch(0)
    become_client(_NO_OPTIONS % (b"false" if link is None else b"true"), command[0], argv, link)


def words_to_run(command: list[str]) -> list[bytes]:
    script = command[0]
    if "/" not in script and not os.path.isfile(script):
        paths = (os.path.join(folder, script) for folder in os.get_exec_path())
        if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths):
            return list(map(os.fsencode, command))
    from spooler.admin.run_script import starter

    return [*starter(script), *map(os.fsencode, command[1:])]


def watch(most_slots: int) -> int | None:
    """Starts a watcher if progress is to be shown, and returns the client's socket to it."""
    in_a_job = "BPSPOOL_ATTEMPT" in os.environ
    if not os.isatty(2) or in_a_job or os.environ.get("BPSPOOL_PROGRESS") == "0":
        return None
    from spooler.admin import run_watcher

    return run_watcher.start(most_slots)


def become_client(options: bytes, script: str, argv: list[bytes], link: int | None) -> None:
    """Never returns. `link` leads to a process that waits for the job's id."""
    environment = undo_python()
    if link is not None:
        os.set_inheritable(link, True)
        environment[b"BPSPOOL_WATCHER"] = b"%d" % link
    name = os.fsencode(os.path.basename(script))
    os.execve(_CLIENT, [b"bpspool-run", options, name, *argv], environment)


def undo_python() -> dict[bytes, bytes]:
    """Before an exec: restores the signals that Python ignores, and gives the true environment."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as original:
        changed_locale = b"\0LC_CTYPE=" not in b"\0" + original.read()
    return {k: v for k, v in os.environb.items() if k != b"LC_CTYPE" or not changed_locale}
