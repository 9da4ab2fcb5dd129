"""bpsh: runs a command on nodes of the caller's grant."""

import os
import shlex
from collections.abc import Mapping

from nodeagent.protocol.text import printable
from spooler.dialects.bproc import options, programs, reach
from spooler.dialects.bproc.fan_out import LONGEST_LINE, Plan
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.model.refusal import Refusal

_SYNOPSIS = "[OPTIONS] {NODES | -a | -A} COMMAND [ARG...]"
_OPTIONS = (
    Option("all-up", "", "on all nodes that are up; in a job, on those of its grant", letter="a"),
    Option("all", "", "the same, and name the nodes that are left out", letter="A"),
    Option("no-input", "", "take input from /dev/null", letter="n"),
    Option("no-io", "", "carry no input and no output", letter="N"),
    Option("line-buffer", "", "pass on only whole lines", letter="L"),
    Option("prefix", "", "begin each line with the node's number", letter="p"),
    Option("sequential", "", "print each node's output in turn", letter="s"),
    Option("divider", "", "the same, with a line that names the node before each", letter="d"),
    Option("buffer", "BYTES", "keep lines of up to this size whole; implies -L", letter="b"),
    Option("stdin", "FILE", "take input from a file on the node", letter="I"),
    Option("stdout", "FILE", "write output to a file on the node", letter="O"),
    Option("stderr", "FILE", "write errors to a file on the node", letter="E"),
)
_REDIRECTIONS = {"stdin": "<", "stdout": ">", "stderr": "2>"}
_LARGEST_BUFFER = 64 << 20
NOT_EXECUTABLE, NOT_FOUND = 126, 127


async def bpsh(call: Call) -> int:
    line = options.read(call, _SYNOPSIS, _OPTIONS)
    if line is None:
        return 0
    given, words = line.options, line.operands
    if "all" in given or "all-up" in given:
        words = ["all" if "all" in given else "allup", *words]
    if len(words) < 2:
        raise Refusal(f"name the nodes and a command: bpsh {_SYNOPSIS}")
    nodes = reach.choose(call, words[0])
    plan = _formatting(given)
    argv = [os.fsencode(word) for word in words[1:]]
    if status := await _look_for(call, argv[0]):
        return status
    if call.inside is None:
        return await reach.repeat_in_a_job(call, nodes)

    argv = _redirected(given, argv)
    no_input = any(name in given for name in ("no-input", "no-io", "stdin"))
    if len(nodes) == 1 and nodes[0].up and not any(plan.values()):
        without_input = [b"/bin/sh", b"-c", b'exec "$@" </dev/null', b"bpsh"] if no_input else []
        return call.become([*without_input, *programs.ghost(call, nodes[0]), *argv])
    plan |= Plan(name="bpsh", targets=programs.targets(call, nodes), no_input=no_input)
    return call.become(await programs.fan_out_command(call, plan, argv))


def _formatting(given: Mapping[str, str]) -> Plan:
    plan = Plan(
        lines=any(name in given for name in ("line-buffer", "prefix", "buffer")),
        prefix="prefix" in given,
        sequential="sequential" in given or "divider" in given,
        divider="divider" in given,
    )
    if (size := given.get("buffer")) is not None:
        if not (size.isascii() and size.isdigit() and len(size) < 10 and int(size)):
            raise Refusal(f'-b "{size}" is not a number of bytes; write one such as {LONGEST_LINE}')
        if int(size) > _LARGEST_BUFFER:
            raise Refusal(f"-b {size} is too large; the most is {_LARGEST_BUFFER}")
        plan["longest_line"] = int(size)
    return plan


async def _look_for(call: Call, program: bytes) -> int:
    """A job may have copied its program to the nodes, so there a path is theirs to judge."""
    if b"/" not in program:
        found = await programs.search_path(call, program)
        status, problem = (0, "") if found else (NOT_FOUND, "command not found; check PATH")
    elif call.inside or programs.is_program(mode := await call.file_mode(program)):
        status, problem = 0, ""
    elif mode is None:
        status, problem = NOT_FOUND, f"no such file on {call.host}; check the path"
    else:
        status, problem = NOT_EXECUTABLE, "not executable; use chmod +x"
    if status:
        call.err(f"bpsh: {printable(program)}: {problem}\n")
    return status


def _redirected(given: Mapping[str, str], argv: list[bytes]) -> list[bytes]:
    """Has a shell on the node open the files."""
    files = dict.fromkeys(("stdout", "stderr"), os.devnull) if "no-io" in given else {}
    files |= {name: given[name] for name in _REDIRECTIONS if name in given}
    if not files:
        return argv
    words = {name: shlex.quote(path) for name, path in files.items()}
    if "stderr" in files and files["stderr"] == files.get("stdout"):
        words["stderr"] = "&1"
    opened = " ".join(sign + words[name] for name, sign in _REDIRECTIONS.items() if name in words)
    return [b"/bin/sh", b"-c", os.fsencode(f'exec "$@" {opened}'), b"bpsh", *argv]
