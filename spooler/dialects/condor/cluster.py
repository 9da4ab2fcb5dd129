"""A job of any dialect, seen as a cluster: its procs' states and ads, as of one moment."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from enum import IntEnum
from functools import cache, cached_property

from nodeagent.protocol.attempt import AttemptId, Usage
from spooler import classad
from spooler.classad import Ad
from spooler.core.task_states import states
from spooler.dialects.call import Call
from spooler.dialects.condor import attributes, past_runs, words
from spooler.dialects.condor.attributes import Attributes
from spooler.dialects.condor.conventions import BY_USER
from spooler.dialects.condor.description import Description, decode
from spooler.dialects.condor.proc import UNIVERSES, Proc
from spooler.model.attempt import Failure, Record
from spooler.model.job import Job
from spooler.model.refusal import Refusal
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.task_state import TaskState
from spooler.schedule.ads import expression


class JobStatus(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    SUSPENDED = 7

    @property
    def letter(self) -> str:
        return " IRXCH>S"[self]


_LIVE = (JobStatus.REMOVED, JobStatus.HELD, JobStatus.SUSPENDED, JobStatus.RUNNING, JobStatus.IDLE)
_EXITED = (None, Failure.REQUEUED, Failure.ERROR)


class Cluster:
    def __init__(self, call: Call, job: Job, used: Mapping[AttemptId, Usage] = {}) -> None:
        self._call, self.job, self._used = call, copy(job), used
        self._left: dict[int, Ad] = {}
        self.attempts = dict(call.state.running.get(job.id, {}))
        self.procs = call.state.unfinished(job)
        self.by_status = dict.fromkeys(_LIVE, NO_TASKS)
        for flags, tasks in states(call.state, job).items():
            self.by_status[status_of(flags)] |= tasks
        self._shared: tuple[range, Attributes] = range(0), {}
        self._listed = self._shared

    @cached_property
    def description(self) -> Description | None:
        return decode(self._call.request(self.job)) if self.job.spec.dialect == "condor" else None

    def status(self, task: int) -> JobStatus:
        for status, tasks in self.by_status.items():
            if tasks is not NO_TASKS and task in tasks:
                return status
        raise KeyError(task)

    def leave_in_queue(self, ads: dict[int, Ad]) -> TaskSet:
        """From now on it shows these completed procs too."""
        self._left = ads
        self.by_status[JobStatus.COMPLETED] = TaskSet.of(sorted(ads), self.job.spec.tasks.step)
        return self.by_status[JobStatus.COMPLETED]

    def usage(self, task: int) -> Usage | None:
        """Of a proc that runs, if it was measured."""
        return self._used.get(self.attempts[task].id) if task in self.attempts else None

    def run_time(self, task: int) -> float:
        """Of all its runs."""
        if not self.job.started:
            return 0
        running = self._call.state.now - self.attempts[task].started if task in self.attempts else 0
        return self._earlier_seconds[task] + running

    @cached_property
    def _earlier_seconds(self) -> defaultdict[int, float]:
        seconds, position = defaultdict[int, float](float), 0
        reruns = any(attempt.id.ordinal > 1 for attempt in self.attempts.values())
        has_run = reruns or self.job.attempts_made or self._left
        while has_run and (page := self._call.history.records(self.job.id, position)):
            position = page[-1][0]
            for record in (record for _, record in page if record.started):
                seconds[record.tasks.first] += record.ended - record.started
        return seconds

    def ad(self, task: int) -> Ad:
        if task in self._left:
            return self._left[task]
        job, status, attempt = self.job, self.status(task), self.attempts.get(task)
        starts = attempt.id.ordinal if attempt else job.attempts_made.get(task, 0)
        known: Attributes = {
            "JobStatus": status.value,
            "EnteredCurrentStatus": int(attempt.started if attempt else job.submitted),
            "RemoteWallClockTime": float(round(self._earlier_seconds[task])),
            "ExitBySignal": False,
            "ServerTime": int(self._call.state.now),
            **past_runs.of(job, task, starts),
        }
        if starts:
            known["JobStartDate"] = int(
                max(job.started, attempt.started if starts == 1 and attempt else 0)
            )
        if attempt:
            known["JobCurrentStartDate"] = int(attempt.started)
        if usage := self.usage(task):
            known |= _cpu_times(usage) | past_runs.memory(usage.peak_memory)
        if attempt and attempt.grant.shares:
            known["RemoteHost"] = slot_name(attempt.host, attempt.grant.shares[0].slots)
        if status is JobStatus.HELD:
            known |= self._hold(task)
        return self._ad(task, known)

    def listed(self, task: int) -> Attributes | None:
        """Its `attributes.LISTED` as plain values; None if only its whole, costly ad can tell."""
        job = self.job
        if task in self._listed[0]:
            return self._listed[1]
        if job.spec.dialect != "condor" or self.description is None:
            if any(name.lower() in attributes.LISTED for name, _ in job.spec.needs.attributes):
                return None
            procs = range(job.spec.tasks.last + 1)
            found = {"Cmd": job.spec.name, "JobPrio": job.spec.priority, **self._arguments()}
        else:
            if any(name[3:] in attributes.LISTED for name in self.description.spellings):
                return None
            proc, read = Proc(self.description, job.id, task), attributes.listed
            own = job.owner.uid == self._call.user.uid
            try:
                found = read(proc) if own else attributes.public(proc, read)
            except Refusal:
                return None
            alike = not proc.macros.individual and not self.description.edits
            procs = self.description.batch_of(task).procs if alike else range(0)
        if any(name.lower() in attributes.LISTED for name in job.published):
            return None
        self._listed = procs, found
        return found

    def final_ad(self, task: int, records: Sequence[Record]) -> Ad:
        """From all of the task's records."""
        last, ran = records[-1], [record for record in records if record.started]
        exited = last.ending if last.failure is not Failure.CANCELLED else None
        known: Attributes = {
            "JobStatus": (JobStatus.COMPLETED if exited else JobStatus.REMOVED).value,
            "EnteredCurrentStatus": int(last.ended),
            "CompletionDate": int(last.ended) if exited else None,
            **past_runs.starts(len(ran)),
            "NumJobCompletions": sum(bool(r.ending) and r.failure in _EXITED for r in ran),
            "RemoteWallClockTime": float(round(sum(r.ended - r.started for r in ran))),
            **_cpu_times(last.usage),
            "ExitBySignal": bool(exited and exited.signal),
        }
        if exited:
            known["ExitSignal" if exited.signal else "ExitCode"] = exited.signal or exited.status
        else:
            known["RemoveReason"] = last.detail
        if ran:
            known |= past_runs.memory(max(record.usage.peak_memory for record in ran))
            known["JobStartDate"] = int(ran[0].started)
            known["JobCurrentStartDate"] = int(ran[-1].started)
            if (grant := ran[-1].grant) and grant.shares:
                known["LastRemoteHost"] = slot_name(grant.nodes[0], grant.shares[0].slots)
        return self._ad(task, known)

    def _ad(self, task: int, known: Attributes) -> Ad:
        job, master = self.job, self._call.state.site.master
        identity = {
            "MyType": "Job",
            "ClusterId": job.id,
            "ProcId": task,
            "Owner": job.owner.name,
            "User": f"{job.owner.name}@{master}",
            "QDate": int(job.submitted),
            "GlobalJobId": f"{master}#{job.id}.{task}#{int(job.submitted)}",
            "TotalSubmitProcs": len(job.spec.tasks),
        }
        given = self._submitted(task)
        if "AcctGroup" in given:
            member = given.get("AcctGroupUser", job.owner.name)
            identity["AccountingGroup"] = f"{given['AcctGroup']}.{member}"
        return Ad(
            {
                **given,
                **job.published,
                **identity,
                **{k: v for k, v in known.items() if v is not None},
            }
        )

    def _hold(self, task: int) -> Attributes:
        if reason := self.job.hold_reason(task):
            return {
                "HoldReason": reason.text,
                "HoldReasonCode": reason.code,
                "HoldReasonSubCode": reason.subcode,
                "EnteredCurrentStatus": int(reason.time),
            }
        if task in self.job.errors:
            return {"HoldReason": self.job.errors[task], "HoldReasonCode": 0}
        kinds = ", ".join(hold for hold, tasks in self.job.holds.items() if task in tasks)
        return {"HoldReason": f"{kinds} hold", "HoldReasonCode": BY_USER}

    def _submitted(self, task: int) -> Attributes:
        if task in self._shared[0]:
            return self._shared[1]
        if self.description is None:
            self._shared = range(self.job.spec.tasks.last + 1), self._foreign()
            return self._shared[1]
        proc = Proc(self.description, self.job.id, task)
        own = self.job.owner.uid == self._call.user.uid
        try:
            found = attributes.everything(proc) if own else attributes.public(proc)
        except Refusal:  # It is held for this when its turn comes.
            return self._foreign()
        if not proc.macros.individual and not self.description.edits:
            self._shared = self.description.batch_of(task).procs, found
        return found

    def _foreign(self) -> Attributes:
        spec, needs = self.job.spec, self.job.spec.needs
        # A submit file's attributes may hold what $ENV() gave.
        shown = self.description is None or self.job.owner.uid == self._call.user.uid
        found: Attributes = {
            **{name: expression(text) for name, text in needs.attributes if shown},
            "Cmd": spec.name,
            "JobBatchName": spec.name,
            "JobUniverse": UNIVERSES["vanilla" if needs.min_slots else "local"],
            "JobPrio": spec.priority,
            "RequestCpus": needs.min_slots,
            "RequestMemory": needs.memory * needs.min_slots >> 20,
            "Requirements": classad.parse(needs.requirements or "true"),
        }
        return found | self._private()

    def _private(self) -> Attributes:
        if not self._call.may_control(self.job):
            return {}
        return {"Iwd": os.fsdecode(self._call.payload(self.job).directory), **self._arguments()}

    def _arguments(self) -> Attributes:
        """Of another dialect's job."""
        if self.job.spec.dialect == "condor" or self.job.ended:
            return {}
        if not self._call.may_control(self.job):
            return {}
        return {"Arguments": words.join(list(map(os.fsdecode, self._call.arguments_of(self.job))))}


def _cpu_times(usage: Usage) -> Attributes:
    return {
        "RemoteUserCpu": round(float(usage.user_seconds), 2),
        "RemoteSysCpu": round(float(usage.system_seconds), 2),
    }


def slot_name(node: str, slots: Sequence[int]) -> str:
    return f"slot1_{min(slots, default=0) + 1}@{node}"


def dag_of(job: Job) -> int:
    """The job of the DAG that it is a node of, or 0."""
    named = dict(job.spec.needs.attributes).get("DAGManJobId")
    return job.parent if named == str(job.parent) else 0


@cache
def status_of(flags: TaskState) -> JobStatus:
    if TaskState.CANCELLED in flags:
        return JobStatus.REMOVED
    # A hold from another dialect lets a running task go on.
    if TaskState.RUNNING in flags and TaskState.STOPPING not in flags:
        return JobStatus.SUSPENDED if TaskState.SUSPENDED in flags else JobStatus.RUNNING
    return JobStatus.HELD if TaskState.HELD in flags or TaskState.ERROR in flags else JobStatus.IDLE
