"""bpcp: copies files between this host and nodes of the caller's grant, as a tar stream."""

import os
import stat
from itertools import groupby
from typing import NamedTuple

from spooler.dialects.bproc import options, programs, reach
from spooler.dialects.bproc.fan_out import Plan
from spooler.dialects.bproc.node_list import label
from spooler.dialects.bproc.options import CommandLine
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.model.node import Node
from spooler.model.refusal import Refusal

_SYNOPSIS = "[-p] [-r] [-a] [NODE:]SOURCE... [NODES:]TARGET"
_OPTIONS = (
    Option("preserve", "", "keep modes and times", letter="p"),
    Option("recursive", "", "copy directories", letter="r"),
    Option(
        "all-up", "", "copy to all nodes that are up; in a job, to those of its grant", letter="a"
    ),
)

# Arguments: the host's name, "-r" or nothing, then a folder and a name in it for each source.
# The empty first line tells receivers that an archive follows.
_SEND = rb"""
host=$1 recursive=$2; shift 2
complain() { printf 'bpcp: %s: %s\n' "$host:$1" "$2" >&2; exit 1; }
count=$#
while [ $count -gt 0 ]; do
    source=${1%/}/$2
    [ -e "$source" ] || complain "$source" "no such file or directory"
    [ -r "$source" ] || complain "$source" "permission denied"
    [ -n "$recursive" ] || [ ! -d "$source" ] || complain "$source" "a directory; use -r"
    set -- "$@" -C "$1" "./$2"
    shift 2; count=$((count - 2))
done
echo
exec tar --no-unquote --dereference --hard-dereference -cf - "$@"
"""

# Arguments: the target, the name of the only source or nothing, then tar's options. Nothing is
# replaced until all has arrived: on a shared file system the target may be the source itself.
_RECEIVE = rb"""
target=$1 only=$2; shift 2
complain() { printf 'bpcp: %s: %s\n' "$(uname -n):$target" "$1" >&2; exit 1; }
place() {
    if [ -d "$1" ] && [ -d "$2" ]; then cp -Rlf --preserve=timestamps "$1/." "$2"
    elif [ -d "$1" ]; then mv -fT "$1" "$2" 2>/dev/null || cp -Rlf "$1/." "$2"
    else mv -fT "$1" "$2"; fi
}
read -r _ || exit 1
[ ! -L "$target" ] || target=$(readlink -f "$target")
folder=$target
if [ ! -d "$target" ]; then
    folder=$(dirname "$target")
    [ -n "$only" ] || complain "not a directory; make it first"
    [ -d "$folder" ] || complain "its directory does not exist; make it first"
    if [ -e "$target" ] && { [ ! -f "$target" ] || [ ! -w "$folder" ]; }; then
        exec tar -xOf - >"$target"
    fi
    [ ! -e "$target" ] || [ -w "$target" ] || complain "permission denied"
fi
stage=$(mktemp -d "$folder/.bpcp.XXXXXX" 2>/dev/null) || complain "cannot write there"
trap 'chmod -R u+w "$stage"; rm -rf "$stage"' EXIT
trap 'exit 255' HUP INT TERM
mkdir "$stage/new" && tar --no-same-owner "$@" -xf - -C "$stage/new" || exit 1
if [ "$folder" != "$target" ]; then
    place "$stage/new${only%/.}" "$target"
    exit
fi
status=0
for entry in "$stage"/new/* "$stage"/new/.[!.]* "$stage"/new/..?*; do
    [ ! -e "$entry" ] || place "$entry" "$target/${entry##*/}" || status=1
done
exit $status
"""


class CopyLocation(NamedTuple):
    nodes: list[Node]  # Empty for the caller's own host.
    path: bytes  # Absolute.

    @property
    def folder_and_name(self) -> tuple[bytes, bytes]:
        """The name "." stands for a directory's contents."""
        folder, name = os.path.split(self.path.rstrip(b"/") or b"/")
        return (self.path, b".") if name in (b"", b".", b"..") else (folder, name)


async def bpcp(call: Call) -> int:
    line = options.read(call, _SYNOPSIS, _OPTIONS)
    if line is None:
        return 0
    sources, target = await _places(call, line)
    nodes = {node.name: node for place in (*sources, target) for node in place.nodes}
    if nodes and call.inside is None:
        return await reach.repeat_in_a_job(call, list(nodes.values()))

    keeping = (
        [b"--same-permissions"]
        if "preserve" in line.options
        else [b"--touch", b"--no-same-permissions"]
    )
    only = b"/" + sources[0].folder_and_name[1] if len(sources) == 1 else b""
    if target.path.endswith(b"/") and "recursive" not in line.options:
        only = b""
    receiver = [b"/bin/sh", b"-c", _RECEIVE, b"bpcp", target.path, only, *keeping]
    targets = programs.targets(call, target.nodes) or [("", [])]
    commands = []
    for origin, places in groupby(sources, lambda place: place.nodes):
        sender = _sender(call, origin, list(places), "recursive" in line.options)
        plan = Plan(name="bpcp", targets=targets, feeder=len(sender), directory="/")
        commands.append(await programs.fan_out_command(call, plan, sender + receiver))
    if len(commands) == 1:
        return call.become(commands[0])
    return max([await call.run(command) for command in commands], key=abs)


def _sender(
    call: Call, origin: list[Node], places: list[CopyLocation], recursive: bool
) -> list[bytes]:
    through = programs.ghost(call, origin[0]) if origin else []
    host = os.fsencode(origin[0].name if origin else call.host)
    words = [word for place in places for word in place.folder_and_name]
    return [*through, b"/bin/sh", b"-c", _SEND, b"bpcp", host, b"-r" * recursive, *words]


async def _places(call: Call, line: CommandLine) -> tuple[list[CopyLocation], CopyLocation]:
    if len(line.operands) < 2 or not all(line.operands):
        raise Refusal(f"name a source and a target: bpcp {_SYNOPSIS}")
    *sources, target = (_place(call, operand) for operand in line.operands)
    if "all-up" in line.options:
        if target.nodes:
            raise Refusal("-a chooses the nodes; give the target as a plain path")
        target = target._replace(nodes=reach.choose(call, "allup"))
    for operand, source in zip(line.operands, sources, strict=False):
        if len(source.nodes) > 1:
            raise Refusal(f"{operand}: a source lies on one node; name only one")
        if source.nodes and not source.nodes[0].up:
            raise Refusal(f"{operand}: {label(source.nodes[0])} is down; `bpstat` shows the nodes")
        if source.nodes:
            continue
        if (mode := await call.file_mode(source.path)) is None:
            raise Refusal(f"{operand}: no such file or directory")
        if stat.S_ISDIR(mode) and "recursive" not in line.options:
            raise Refusal(f"{operand}: a directory; use -r")
    return sources, target


def _place(call: Call, operand: str) -> CopyLocation:
    """As with rcp, a colon after a slash is part of a path."""
    nodes, colon, path = operand.partition(":")
    if not (colon and nodes) or "/" in nodes:
        nodes, path = "", operand
    if not (path.startswith("/") or call.directory):
        raise Refusal("the current directory has been removed; change to another")
    absolute = os.path.join(call.directory, os.fsencode(path))
    return CopyLocation(reach.choose(call, nodes) if nodes else [], absolute)
