"""Makes the Run message for a step, from the job's payload and the master's view of its owner."""

import os
from functools import lru_cache

from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId, Launch, User
from nodeagent.protocol.messages import Run
from spooler.core import scratch, steps
from spooler.core.state import State
from spooler.daemon.accounts import account_named, account_of
from spooler.dialects import launch
from spooler.dialects.dialect import LaunchContext
from spooler.dialects.registry import DIALECTS
from spooler.model.attempt import Attempt, Stage
from spooler.model.job import Job, Payload
from spooler.model.script_line import ScriptLine

MANY_TASKS = 16


class Launching:
    def __init__(self, state: State, cluster: str) -> None:
        self.scratch: str | None = None  # The configured place for attempts' directories.
        self._state = state
        self._cluster = cluster

    def run(self, job: Job, attempt: Attempt, payload: Payload) -> Run:
        last = attempt.step == len(attempt.steps) - 1
        # Clean-up must run even if the owner has renamed the job since it started.
        if any(step.command for step in attempt.steps) and not attempt.current.stage.cleans_up:
            context = self._context(job, attempt, payload)
            launch.check_scripts(context, _adapt(context))
        planned = self.launch(job, attempt, payload)
        siblings = self._state.descendants.get(job.parent, ())
        return Run(
            permit=replace(steps.permit(self._state, attempt), run_as=planned.user),
            step=attempt.step,
            launch=planned,
            sweeps=last or attempt.current.stage is Stage.JOB,
            last=last,
            keep_seconds=self._state.site.keep_tmpdir,
            keep_always=scratch.keep_always(self._state, job, attempt),
            more_follow=len(job.waiting) + len(siblings) > MANY_TASKS,
        )

    def adapted(self, job: Job, attempt: Attempt, payload: Payload) -> Launch:
        """As its dialect leaves it, with nothing from an admin's script."""
        return _adapt(self._context(job, attempt, payload))

    def launch(self, job: Job, attempt: Attempt, payload: Payload) -> Launch:
        context = self._context(job, attempt, payload)
        adapted = _adapt(context)
        if attempt.current.stage is Stage.JOB:
            return launch.for_job(context, adapted)
        if attempt.current.stage in (Stage.FETCH, Stage.DELIVER):
            return adapted
        line = ScriptLine.parse(attempt.current.command)
        other = account_named(line.user) if line.user not in ("", job.owner.name) else None
        if other is None:
            return launch.for_script(context, adapted, line)
        # A dialect leaves the owner's value in any variable that it does not set itself.
        context = self._context(job, attempt, replace(payload, environment=()))
        adapted = _adapt(context)
        folder = self.place(other.user.uid, b"", f"{attempt.id}.{attempt.current.stage}")
        return launch.for_other_user(context, adapted, line, other.user, other.home, folder)

    def _context(self, job: Job, attempt: Attempt, payload: Payload) -> LaunchContext:
        nodes = self._state.nodes
        account = account_of(job.owner.uid, job.owner.gid)
        host = nodes[attempt.current.host].hello if attempt.current.host in nodes else None
        first = nodes[attempt.host].hello if attempt.host in nodes else host
        slots = {share.node: len(share.slots) for share in attempt.grant.shares}
        if attempt.elastic and not attempt.elastic.closed:
            slots = self._state.scheduler.reach(job, attempt)
        granted = [nodes[name] for name in slots if name in nodes]
        return LaunchContext(
            dialect=DIALECTS[job.spec.dialect],
            job=job,
            attempt=attempt,
            payload=payload,
            site=self._state.site,
            home=account.home,
            shell=account.shell,
            agent_directory=os.fsencode(host.directory if host else ""),
            scratch=self.scratch_of(job.owner, attempt.id),
            architecture=first.machine.architecture if first else "",
            slots_by_node=tuple(slots.items()),
            node_numbers=tuple(node.number for node in granted),
            agents=tuple(node.hello for node in granted if node.hello),
        )

    def scratch_of(self, owner: User, attempt: AttemptId) -> bytes:
        return self.place(owner.uid, account_of(owner.uid, owner.gid).home, str(attempt))

    def place(self, uid: int, home: bytes, name: str) -> bytes:
        """For a user's files. Without a setting it lies in the home, which most clusters share."""
        if home and self.scratch is None and _owns(uid, home):
            return os.path.join(home, os.fsencode(f".cache/bpspool/{self._cluster}-{name}"))
        folder = self.scratch if home and self.scratch else "/var/tmp"
        return os.fsencode(f"{folder}/bpspool-{self._cluster}-{name}")


def _adapt(context: LaunchContext) -> Launch:
    return context.dialect.adapt_launch(context, launch.plain(context))


@lru_cache(maxsize=4096)
def _owns(uid: int, folder: bytes) -> bool:
    try:
        return os.stat(folder).st_uid == uid
    except OSError:
        return False
