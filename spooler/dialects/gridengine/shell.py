"""Chooses what starts a job, by -S and its queue's `shell` and `shell_start_mode`."""

import os

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.dialects import shells
from spooler.dialects.dialect import LaunchContext
from spooler.dialects.gridengine.payload import interpreter_words
from spooler.dialects.gridengine.request import Request
from spooler.model.site import Queue, ShellStartMode
from spooler.schedule.hosts import queue_on


def with_shell(context: LaunchContext, request: Request, launch: Launch, path: bytes) -> Launch:
    """`path` is that of the job's script, if it has one."""
    site, attempt, payload = context.site, context.attempt, context.payload
    queue = queue_on(site.queues.get(attempt.grant.queue) or Queue(""), attempt.host, site)
    words = interpreter_words(request) if request.interpreter else [queue.shell]
    shell, *options = map(os.fsencode, words)
    logs_in = os.path.basename(words[0]) in site.login_shells
    name = shells.login_name(shell) if logs_in else shell
    if payload.script is None:
        if not (request.binary and request.through_shell) or context.job.spec.attached_to:
            return launch
        restore = shells.restoring_path(shell, launch) if logs_in else b""
        return replace(
            launch, program=shell, argv=(name, *options, b"-c", restore + payload.argv[-1])
        )
    match queue.shell_start_mode:
        case ShellStartMode.POSIX:
            return replace(launch, program=shell, argv=(name, *options, path, *payload.argv))
        case ShellStartMode.STDIN:
            argv = (name, *options, b"-s", *payload.argv)
            return replace(launch, program=shell, argv=argv, stdin=path)
    if not request.interpreter:
        return launch
    chosen = shells.with_script_options((shell, *options), payload.script)
    return replace(launch, program=shell, argv=(*chosen, path, *payload.argv))
