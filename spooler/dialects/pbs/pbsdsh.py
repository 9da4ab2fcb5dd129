"""pbsdsh: runs a program on the nodes of the job's node file."""

import os
import shlex

from spooler.dialects.attach import ghost_command
from spooler.dialects.call import Call
from spooler.dialects.options import Given
from spooler.dialects.pbs.launch import node_list
from spooler.dialects.pbs.request import decode
from spooler.dialects.pbs.resources import chunks_of
from spooler.dialects.pbs.words import options_of
from spooler.model.refusal import Refusal

MAX_COPIES = 1000
_WORST = 'code=$?; [ "$code" -le "$worst" ] || worst=$code'


async def pbsdsh(call: Call) -> int:
    options, command = options_of(call.arguments, "c:h:n:su", anywhere=False)
    if call.inside is None or not command:
        raise Refusal("it runs inside a job, as `pbsdsh [-c N | -n INDEX | -h HOST | -u] PROGRAM`")
    job = call.state.jobs[call.inside.id.job]
    nodes = node_list(call.inside, chunks_of(decode(job.spec.dialect, call.request(job))))
    one_by_one = any(option.name == "s" for option in options)
    lines = ["worst=0"]
    for index in _chosen(nodes, options):
        ghost = shlex.join(map(os.fsdecode, ghost_command(call, nodes[index], [])))
        number = call.inside.grant.nodes.index(nodes[index])
        start = f'PBS_VNODENUM={index} PBS_NODENUM={number} {ghost} "$@" </dev/null'
        lines.append(f"{start}; {_WORST}" if one_by_one else f'{start} & all="$all $!"')
    lines.append(f'for each in $all; do wait "$each"; {_WORST}; done; exit "$worst"')
    return call.become(
        [*map(os.fsencode, ("/bin/sh", "-c", "all=; " + "\n".join(lines), "pbsdsh", *command))]
    )


def _chosen(nodes: list[str], options: list[Given]) -> list[int]:
    chosen = list(range(len(nodes)))
    for letter, value, _ in options:
        if letter in "cn" and not (value.isascii() and value.isdigit() and len(value) < 9):
            raise Refusal(f'"-{letter} {value}": write a whole number')
        if letter == "c":
            chosen = [copy % len(nodes) for copy in range(min(int(value), MAX_COPIES + 1))]
        elif letter == "n":
            chosen = [int(value) % len(nodes)]
        elif letter == "u":
            chosen = [nodes.index(node) for node in dict.fromkeys(nodes)]
        elif letter == "h" and value not in nodes:
            raise Refusal(f"{value} is not one of this job's nodes; see $PBS_NODEFILE")
        elif letter == "h":
            chosen = [nodes.index(value)]
    if len(chosen) > MAX_COPIES:
        raise Refusal(f"it starts {MAX_COPIES:,} copies at most; use -u, or mpirun")
    return chosen
