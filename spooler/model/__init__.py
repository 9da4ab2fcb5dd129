"""Jobs, nodes, grants and events as plain typed data. Private, like all but `spooler.api`.

A `Job` is a `JobSpec`, which decisions read, and sets of task numbers that say how far it has come.
Its bulky `Payload` stays in the store. Each run of a task is an `Attempt`, which holds a `Grant` on
some nodes and ends as a `Record`. Events ask the core for a change. Requests come from `bpspool`
and `spooler.api`, and the daemon turns them into events or answers them.

Invariants:

- Nothing here does I/O, reads a clock, or imports from the rest of `spooler`.
- Most of these structs are stored as they are, and a released store opens in every later release.
  So a new field has a default, an enum keeps its values, and a renamed field keeps its stored name,
  with `field(name=...)`.
- A frozen struct may be shared. `Job`, `Attempt` and `Node` are not frozen; the core changes them.
- No job is expanded into its tasks. A `TaskSet` keeps runs of numbers.

Read it in this order:

1. Jobs: `task_set.py`, `needs.py`, `job.py`, `task_state.py` and `attempt.py`.
2. The cluster: `node.py`, `site.py`, `script_line.py`, `policy.py` and `pilot.py`.
3. Into and out of the core: `events.py`, `refusal.py` and `snapshot.py`.
4. What some dialects add: `job_rules.py`, `conventions.py` and `user_log.py`.
5. Clients: `requests.py`, `summary.py`, `receipt.py` and `history.py`.
"""
