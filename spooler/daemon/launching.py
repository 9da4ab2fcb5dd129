"""Makes the Run message for a step, from the job's payload and the master's view of its owner."""

import os
from functools import lru_cache

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from nodeagent.protocol.messages import Run
from spooler.core import steps
from spooler.core.state import State
from spooler.daemon.accounts import account_named, account_of
from spooler.dialects import launch
from spooler.dialects.dialect import Setting
from spooler.dialects.registry import DIALECTS
from spooler.model.attempt import Attempt, Stage
from spooler.model.job import Job, Payload
from spooler.model.script_line import ScriptLine


class Launching:
    def __init__(self, state: State, cluster: str) -> None:
        self.scratch: str | None = None  # The configured place for attempts' directories.
        self._state = state
        self._cluster = cluster

    def run(self, job: Job, attempt: Attempt, payload: Payload) -> Run:
        last = attempt.step == len(attempt.steps) - 1
        planned = self.launch(job, attempt, payload)
        return Run(
            permit=replace(steps.permit(self._state, attempt), deputy=planned.user),
            step=attempt.step,
            launch=planned,
            sweeps=last or attempt.current.stage is Stage.JOB,
            last=last,
        )

    def launch(self, job: Job, attempt: Attempt, payload: Payload) -> Launch:
        setting = self._setting(job, attempt, payload)
        dressed = DIALECTS[job.spec.dialect].dress(setting, launch.plain(setting))
        if attempt.current.stage is Stage.JOB:
            return launch.for_job(setting, dressed)
        if attempt.current.stage in (Stage.FETCH, Stage.DELIVER):
            return dressed
        line = ScriptLine.parse(attempt.current.command)
        other = account_named(line.user) if line.user not in ("", job.owner.name) else None
        if other is None:
            return launch.for_script(setting, dressed, line)
        # A dialect leaves the owner's value in any variable that it does not set itself.
        setting = self._setting(job, attempt, replace(payload, environment=()))
        dressed = DIALECTS[job.spec.dialect].dress(setting, launch.plain(setting))
        scratch = self.place(other.user.uid, b"", f"{attempt.id}.{attempt.current.stage}")
        return launch.for_other_user(setting, dressed, line, other.user, other.home, scratch)

    def _setting(self, job: Job, attempt: Attempt, payload: Payload) -> Setting:
        nodes = self._state.nodes
        account = account_of(job.owner.uid, job.owner.gid)
        host = nodes[attempt.current.host].hello if attempt.current.host in nodes else None
        first = nodes[attempt.host].hello if attempt.host in nodes else host
        granted = [nodes[name] for name in attempt.grant.nodes if name in nodes]
        return Setting(
            job=job,
            attempt=attempt,
            payload=payload,
            site=self._state.site,
            home=account.home,
            shell=account.shell,
            agent_directory=os.fsencode(host.directory if host else ""),
            scratch=self.place(job.owner.uid, account.home, str(attempt.id)),
            architecture=first.machine.architecture if first else "",
            node_numbers=tuple(node.number for node in granted),
            agents=tuple(node.hello for node in granted if node.hello),
        )

    def place(self, uid: int, home: bytes, name: str) -> bytes:
        """For a user's files. Without a setting it lies in the home, which most clusters share."""
        if home and self.scratch is None and _owns(uid, home):
            return os.path.join(home, os.fsencode(f".cache/bpspool/{self._cluster}-{name}"))
        folder = self.scratch if home and self.scratch else "/var/tmp"
        return os.fsencode(f"{folder}/bpspool-{self._cluster}-{name}")


@lru_cache(maxsize=4096)
def _owns(uid: int, folder: bytes) -> bool:
    try:
        return os.stat(folder).st_uid == uid
    except OSError:
        return False
