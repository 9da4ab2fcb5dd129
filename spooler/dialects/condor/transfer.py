"""File transfer: the shell scripts that fill a job's sandbox, and bring its results home.

Hosts share the user's files, so only `should_transfer_files = YES` makes a sandbox.
"""

import os
import re
from shlex import quote

from spooler.dialects.condor import words
from spooler.dialects.condor.proc import BadCommand, Proc

SANDBOX = "sandbox"
_COMMANDS = ("transfer_input_files", "transfer_output_files", "transfer_output_remaps")

# A script's complaints become the hold reason. `copy FROM TO` keeps modes and times.
_PROLOGUE = """exec 2>"$BPSPOOL_EXPORTS"
set -e
copy() { cp -RLpfT -- "$1" "$2"; }
"""


def mode(proc: Proc) -> str:
    if proc.text("should_transfer_files").lower() in ("true", "false"):
        return "yes" if proc.flag("should_transfer_files") else "no"
    evicts = when_to_transfer(proc) == "on_exit_or_evict"
    choices = ("yes", "if_needed", "no") if evicts else ("if_needed", "yes", "no")
    return proc.choice("should_transfer_files", *choices)


def when_to_transfer(proc: Proc) -> str:
    return proc.choice("when_to_transfer_output", "on_exit", "on_exit_or_evict", "on_success")


def has_sandbox(proc: Proc) -> bool:
    return mode(proc) == "yes" and proc.takes_slots


def check(proc: Proc) -> None:
    for command in _COMMANDS:
        if proc.text(command).strip('"') and mode(proc) == "no":
            raise BadCommand(command, "should_transfer_files is NO; set it to YES")
        if "://" in proc.text(command):
            raise BadCommand(command, "URLs are not supported; fetch or send them in the job")
    if has_sandbox(proc):
        fetch_script(proc, "")
        deliver_script(proc, "", succeeded=True)


def advice(proc: Proc) -> list[str]:
    if when_to_transfer(proc) == "on_exit_or_evict":
        return ["files come back when the job exits; one that is evicted starts afresh"]
    idle = [command for command in _COMMANDS if proc.text(command).strip('"')]
    if idle and mode(proc) == "if_needed":
        cause = "nodes share your files, so the job runs in its initialdir"
        return [f"{cause}; for {idle[0]} to act, set should_transfer_files = YES"]
    return []


def program(proc: Proc, scratch: str) -> str:
    if has_sandbox(proc) and proc.flag("transfer_executable", True):
        return f"{scratch}/{SANDBOX}/{os.path.basename(proc.executable)}"
    return proc.executable


def fetch_script(proc: Proc, scratch: str) -> str:
    lines = [_PROLOGUE, f"mkdir -p {quote(f'{scratch}/{SANDBOX}')}", _enter(scratch)]
    if (copy := program(proc, scratch)) != proc.executable:
        lines += [f"copy {quote(proc.executable)} {quote(copy)}", f"chmod u+x {quote(copy)}"]
    for name in words.listed(proc.text("transfer_input_files")):
        lines += _copy(os.path.join(proc.directory, name), "./" + _arrives_as(proc, name))
    # Whatever the job makes or changes is then newer than the mark, however coarse the clock.
    lines.append("touch -d '1 minute ago' ../fetched")
    lines.append("find . -maxdepth 1 -type f -newer ../fetched -exec touch -r ../fetched {} +")
    return "\n".join(lines) + "\n"


def deliver_script(proc: Proc, scratch: str, succeeded: bool) -> str:
    remaps = {name: os.path.join(proc.directory, to) for name, to in remapped(proc).items()}
    lines = [_PROLOGUE, _enter(scratch)]
    if proc.text("transfer_output_files"):
        if when_to_transfer(proc) == "on_success" and not succeeded:
            return ""
        lines.append("set +e")  # One missing file must not cost the others.
        for name in words.listed(proc.text("transfer_output_files")):
            arrives = _arrives_as(proc, name)
            target = remaps.get(name) or remaps.get(arrives) or f"{proc.directory}/{arrives}"
            lines += _copy(name, target)
        return "\n".join([*lines, 'test ! -s "$BPSPOOL_EXPORTS"\n'])
    lines.append('for f in * .[!.]* ..?*; do [ -f "$f" ] && [ "$f" -nt ../fetched ] || continue')
    lines.append('case "$f" in')
    lines += [f"{quote(name)}) {'; '.join(_copy(name, to))} ;;" for name, to in remaps.items()]
    lines.append(f'*) copy "$f" {quote(proc.directory)}/"$f" ;;\nesac; done')
    return "\n".join(lines) + "\n"


def remapped(proc: Proc) -> dict[str, str]:
    remaps = {}
    for entry in re.split(r"(?<!\\);", proc.text("transfer_output_remaps").strip('"')):
        sides = [
            re.sub(r"\\([;=])", r"\1", s.strip()) for s in re.split(r"(?<!\\)=", entry, maxsplit=1)
        ]
        if len(sides) == 2 and all(sides):
            remaps[sides[0]] = sides[1]
        elif entry.strip():
            raise BadCommand("transfer_output_remaps", 'write "NAME = NEW; NAME = NEW"')
    return remaps


def _enter(scratch: str) -> str:
    return f"cd {quote(f'{scratch}/{SANDBOX}')}"


def _copy(source: str, target: str) -> list[str]:
    folder = quote(os.path.dirname(target))
    return [f"[ -d {folder} ] || mkdir -p -- {folder}", f"copy {quote(source)} {quote(target)}"]


def _arrives_as(proc: Proc, name: str) -> str:
    """A slash after a directory's name stands for its contents."""
    inside = not name.startswith("/") and ".." not in name.split("/")
    return name if inside and proc.flag("preserve_relative_paths") else os.path.basename(name)
