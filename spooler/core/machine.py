"""The core's entry points: `restore` builds a state from the store, and `handle` moves it on."""

import heapq
from collections.abc import Callable, Mapping
from typing import Any

from spooler.core import (
    claims,
    dependency,
    job_steps,
    jobs,
    lending,
    nodes,
    periodic,
    signals,
    site,
    steps,
    tasks,
    time_limits,
    upgrade,
)
from spooler.core.dispatch import dispatch
from spooler.core.effects import Act, Effects, Write
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Stage
from spooler.model.conventions import Conventions
from spooler.model.site import Site
from spooler.model.snapshot import Snapshot
from spooler.schedule.scheduler import Scheduler


def restore(
    configured: Site, snapshot: Snapshot, now: float, conventions: Mapping[str, Conventions]
) -> State:
    state = State(
        configured, configured, Scheduler(configured), conventions, now, snapshot.last_job
    )
    state.definitions, state.generation = snapshot.definitions, snapshot.generation
    state.nodes.update((node.name, node) for node in snapshot.nodes)
    site.overlay(state)
    state.scheduler.restore_usage(snapshot.usage)
    for node in snapshot.nodes:
        node.connected, node.heard = False, now  # Each gets a whole lease to come back.
        state.scheduler.node_changed(node)
    for job in snapshot.jobs:
        tasks.enter(state, job)
        dependency.index(state, job)
    for attempt in snapshot.attempts:
        steps.enter(state, state.jobs[attempt.id.job], attempt)
        if attempt.current.stage is Stage.CLAIM:  # Its holder could not renew it meanwhile.
            steps.renew(state, attempt)
        elif attempt.signal_at:
            heapq.heappush(state.alarms, (attempt.signal_at, attempt.id.job))
    for job in snapshot.jobs:
        tasks.offer(state, job)
    job_steps.await_confirmation(state)
    return state


def handle(state: State, event: events.Event, now: float) -> list[Write | Act]:
    """Raises a Refusal, with the state unchanged, for a request that cannot be granted."""
    if now < state.now - 1:  # The clock was set back.
        state.next_node_check = state.next_review = state.next_time_limit = 0
    state.now = now
    return list(_HANDLERS[type(event)](state, event))


def on_tick(state: State, event: events.Tick) -> Effects:
    if event.clock_jumped or state.now >= state.next_node_check:
        yield from nodes.check_nodes(state, event.clock_jumped)
    if state.tickets_due:
        yield from nodes.send_tickets(state)
    while state.alarms and state.alarms[0][0] <= state.now:
        if job := state.jobs.get(heapq.heappop(state.alarms)[1]):
            tasks.offer(state, job)
            for attempt in state.attempts_of(job):
                yield from signals.on_alarm(state, attempt)
    yield from periodic.review(state)
    yield from time_limits.review(state)
    yield from job_steps.end_unconfirmed(state)
    while state.to_cancel:
        if job := state.jobs.get(state.to_cancel.pop()):
            yield from jobs.cancel_waiting(state, job, job.stuck & job.waiting, job.stuck_reason)
    yield from dispatch(state)
    while state.immediate:
        if (job := state.jobs.get(state.immediate.pop())) and not job.started:
            yield from jobs.cancel_waiting(state, job, job.waiting, "it could not start at once")


_HANDLERS: dict[type[events.Event], Callable[[State, Any], Effects]] = {
    events.Submit: jobs.on_submit,
    events.RuleTree: jobs.on_rule_tree,
    events.Adopt: jobs.on_adopt,
    events.Waits: lending.on_waits,
    events.RenewClaim: claims.on_renew,
    events.ReleaseClaim: claims.on_release,
    events.Alter: jobs.on_alter,
    events.Extend: time_limits.on_extend,
    events.Cancel: jobs.on_cancel,
    events.SetHold: jobs.on_set_hold,
    events.Stop: jobs.on_stop,
    events.ReleaseHold: jobs.on_release_hold,
    events.Suspend: jobs.on_suspend,
    events.Resume: jobs.on_resume,
    events.Requeue: jobs.on_requeue,
    events.SendSignal: job_steps.on_send_signal,
    events.StartJobStep: job_steps.on_start,
    events.ConfirmJobStep: job_steps.on_confirm,
    events.EndJobStep: job_steps.on_end,
    events.Publish: jobs.on_publish,
    events.ClearError: jobs.on_clear_error,
    events.Configure: site.on_configure,
    events.SetPilotStatus: site.on_set_pilot_status,
    events.Define: site.on_define,
    events.Invite: nodes.on_invite,
    events.Describe: claims.on_describe,
    events.ClearNode: nodes.on_clear_node,
    events.RemoveNode: nodes.on_remove_node,
    events.SetEnd: nodes.on_set_end,
    events.Drain: nodes.on_drain,
    events.SetAccess: nodes.on_set_access,
    events.SwitchQueue: nodes.on_switch_queue,
    events.EndOldTasks: upgrade.on_end_old_tasks,
    events.OldAgentIdle: upgrade.on_old_agent_idle,
    events.Heard: nodes.on_heard,
    events.Tick: on_tick,
}
