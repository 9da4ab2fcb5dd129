"""qrsh: runs a command as a job with the caller's streams, or with -inherit, inside this job."""

import os

from spooler.dialects.attach import ghost_command
from spooler.dialects.call import Call
from spooler.dialects.gridengine.errors import UsageError
from spooler.dialects.gridengine.interactive import interact, preamble, reporting_as_error
from spooler.dialects.gridengine.options import Choice, Order
from spooler.dialects.gridengine.order import OptionReader, build
from spooler.dialects.gridengine.request import Request
from spooler.model.attempt import Attempt
from spooler.schedule.ads import named_by

_WITH_INHERIT = {"-inherit", "-nostdin", "-noshell", "-V", "-v", "-cwd", "-wd", "-pty", "-verbose"}


@reporting_as_error
async def qrsh(call: Call) -> int:
    reader = OptionReader(call)
    typed, operands = await reader.command_line()
    order = build(typed, Request())
    if order.inherit and not order.help:
        return _inherit(call, typed, order, operands)
    return await interact(reader, typed, operands)


def _inherit(call: Call, typed: list[Choice], order: Order, operands: list[str]) -> int:
    attempt = call.inside
    if attempt is None:
        problem = '"qrsh" called with option "-inherit", but "JOB_ID" not set in environment'
        raise UsageError(problem, 1, "-inherit works only inside a running job")
    if len(operands) < 2:
        form = "qrsh -inherit ... <host> <command> [args]"
        raise UsageError(f'usage with "-inherit" option: "{form}"', 1)
    for choice in typed:
        if choice.option.name not in _WITH_INHERIT:
            raise UsageError(f"{choice.option.name} does not go with -inherit; drop it", 1)
    node = _granted_node(call, attempt, operands[0])

    argv = [os.fsencode(word) for word in operands[1:]]
    if order.request.through_shell:
        argv = [b"/bin/sh", b"-c", b" ".join(argv)]
    directory = os.fsencode(order.request.directory)
    directory = directory or call.payload(call.state.jobs[attempt.id.job]).directory
    ghost = ghost_command(call, node, argv, terminal=bool(order.terminal))
    command = [*preamble(call, order, directory), *ghost]
    given = {name: value for name, value in order.variables.items() if value is not None}
    variables = call.environment | {os.fsencode(n): os.fsencode(v) for n, v in given.items()}
    return call.become(command, list(map(b"=".join, variables.items())))


def _granted_node(call: Call, attempt: Attempt, host: str) -> str:
    grant, nodes = attempt.grant, call.scheduler.nodes_of(attempt)
    failed = (
        f"executing task of job {attempt.id.job} failed: "
        f'execution daemon on host "{host}" didn\'t accept task'
    )
    environment = call.state.site.environments.get(grant.environment)
    if environment and not environment.control_slaves:
        cause = f"the parallel environment {environment.name} has control_slaves FALSE"
        raise UsageError(failed, 1, f"{cause}; ask for another, such as mpi")
    if host in nodes:
        return host
    for node in nodes:
        if host.replace(".", "").replace("-", "").isalnum() and (
            named_by(node, (host,)) or named_by(host, (node,))
        ):
            return node
    raise UsageError(failed, 1, f"the job was granted only {', '.join(nodes)}")
