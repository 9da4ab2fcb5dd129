"""The spooler's state machine: an event goes in, effects come out, and nothing does I/O.

`machine.handle` gives an event and the time to a handler, which changes `State` in place and yields
effects. Some effects are writes to the store. The others are acts, such as a message to an agent,
which the daemon carries out only once the writes are committed.

A job is a set of tasks, and a task that runs has one attempt:

    submit --> waiting --- a grant ---> attempt: prep scripts, job, sweep, clean-up scripts
                |   ^                      |
         cancel |   +--- RUN_AGAIN, or ----+  the attempt's `Disposition`
                v        AWAIT_REPAIR      |
              ended <------- END ----------+

A hold, an error, a dependency or a start time keeps a task waiting; `TaskState` names them all.
The job moves to the history when its last task has ended.

Invariants, which `tests/simulation/` checks after every commit:

- The store equals the state. A handler that changes a job, an attempt or a node yields its save,
  so call a handler with `yield from`: without that, it does nothing.
- Every task waits, runs, or is accounted for. A cancelled task never runs again.
- The scheduler's ledger equals the attempts, and its backlog equals the tasks that could start.
- The indexes in `State` follow from the jobs and attempts.

A handler raises `Refusal` before it changes anything. A message about an earlier attempt is
ignored, so messages may be repeated. The core knows no dialect: it asks a job's `Conventions`.

Read it in this order:

1. The frame: `state.py`, `effects.py` and `machine.py`.
2. A task that waits: `jobs.py`, `tasks.py`, `dependency.py` and `task_states.py`.
3. A task that runs: `dispatch.py`, `steps.py`, `outcome.py`, `signals.py`, `records.py` and
   `scratch.py`.
4. Nodes: `nodes.py`, `loss.py`, `health.py`, `node_scripts.py`, `node_checks.py` and `site.py`.
5. Features, in any order: `job_rules.py` with `periodic.py`; `lending.py` with `master_load.py`;
   `elastic.py`; `claims.py`; `quarantine.py`; `upgrade.py`.
6. What dialects see of all this: `read_only.py`.
"""
