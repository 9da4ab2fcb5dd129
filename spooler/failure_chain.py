"""Finds, in one attempt's trace, the program that its script's failure came from.

A trace holds statuses and times, not the shell's reasons. Scripts pass over failures all the time,
so a program is blamed only if its caller did no more work after it, or passed its status on.
"""

import os
import signal
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from nodeagent.protocol.trace import Program

# Their status 1 means "no".
_TESTS = {"[", "test", "expr", "cmp", "diff", "which", "pgrep", "grep", "egrep", "fgrep", "zgrep"}
# What an exit trap or an error handler runs on its way out.
_CLEANUP_PROGRAMS = {
    *("rm", "rmdir", "unlink", "mv", "cp", "touch", "kill", "pkill", "sleep", "mail", "logger"),
    *("basename", "dirname", "cat", "date", "echo", "head", "hostname", "ls", "printf", "tail"),
}
# They may start more work after a failure, and report it at the end with a status of their own.
_RUNNERS = {"make", "gmake", "ninja", "parallel", "xargs"}
_CANNOT_RUN = (126, 127)  # The shell's own, for a program that never started.
_COMMON_STATUSES = (1, 2)  # A script may well end with these for a reason of its own.


def failure_chain(programs: Sequence[Program]) -> list[Program]:
    """The script, the program that made it fail, the one that made that fail, and so on."""
    children = _children(programs)
    first = programs[0] if programs else None
    same_process = (each for each in programs if first and _process(each) == _process(first))
    program = next((each for each in same_process if not each.replaced), None)
    chain = []
    while program and program.status:
        chain.append(program)
        program = _culprit(program, children[id(program)])
    return chain


def is_passed_on(chain: Sequence[Program]) -> bool:
    """Whether each caller ended as it would if it stopped for the next program's failure."""
    return all(
        program.status == caller.status or _name(caller) in _RUNNERS
        for caller, program in pairwise(chain)
    )


def _culprit(caller: Program, called: Sequence[Program]) -> Program | None:
    started_last = max((each.started for each in called), default=0)
    worked_last = max(
        (each.started for each in called if _name(each) not in _CLEANUP_PROGRAMS), default=0
    )
    has_own_cause = caller.signal or caller.status in _CANNOT_RUN

    def is_suspect(program: Program) -> bool:
        passed_on = program.status == caller.status
        if not program.status or _ended(program) > _ended(caller):
            return False
        if program.signal == signal.SIGPIPE or has_own_cause:
            return passed_on and _ended(program) >= worked_last
        if _name(program) in _TESTS and program.status == 1:
            return passed_on and _ended(program) >= started_last
        if _name(caller) in _RUNNERS or (passed_on and program.status not in _COMMON_STATUSES):
            return True
        return _ended(program) >= worked_last and (
            passed_on or _name(program) not in _CLEANUP_PROGRAMS
        )

    suspects = filter(is_suspect, called)
    return max(suspects, key=lambda p: (p.status == caller.status, _ended(p)), default=None)


def _children(programs: Sequence[Program]) -> defaultdict[int, list[Program]]:
    """By the id() of the caller. A subshell is not traced, so its programs count as the script's.

    Nor is a moved program's pid on its node, where the one that runs there alone is the caller.
    """
    children: defaultdict[int, list[Program]] = defaultdict(list)
    latest: dict[tuple[str, int], Program] = {}
    running_on: defaultdict[str, list[Program]] = defaultdict(list)
    script = None
    for program in programs:
        host = program.parent_host
        latest[_process(program)] = program
        if _process(program) == _process(programs[0]):
            script = program
        elif caller := latest.get((host, program.parent)):
            children[id(caller)].append(program)
        elif script and host == script.parent_host:
            children[id(script)].append(program)
        else:
            running_on[host] = [
                each for each in running_on[host] if _ended(each) >= program.started
            ]
            if len(running_on[host]) == 1:
                children[id(running_on[host][0])].append(program)
        if program.host != host:
            running_on[program.host].append(program)
    return children


def _process(program: Program) -> tuple[str, int]:
    return program.parent_host, program.pid


def _name(program: Program) -> str:
    return os.path.basename(program.path)


def _ended(program: Program) -> float:
    return float("inf") if program.seconds is None else program.started + program.seconds
