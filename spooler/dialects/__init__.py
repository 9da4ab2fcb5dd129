"""Families of commands and file formats: they turn text into the model, and back.

A dialect is a folder that exports one `Dialect`. Its commands run inside the spooler, on behalf of
a C client that parses nothing. A submit command makes a `JobSpec` and a `Payload`, and keeps what
only its own dialect understands in `Payload.request`. When a step of the job starts, the dialect
adapts the launch, with its own variables and files.

Invariants:

- There is one queue. Every dialect lists and controls the jobs of every other.
- A command reads through `Call.state` and `Call.scheduler`, and changes things only by the methods
  of `Call`, which check the user's rights.
- A task's letters are mapped from `core/task_states.py`, and not worked out again.
- What the spooler must do differently for a dialect is a field of `Dialect` or a method of its
  `Conventions`. A new dialect is its folder and an entry in `registry.py`.
- An option is honoured, or refused by name.

Read `call.py`, `dialect.py`, `registry.py` and `launch.py`. Then read `native/`, the smallest
dialect, and `pbs/`, the smallest that imitates a scheduler. The other files here are shared parts:

- reading a submission: `options.py`, `directives.py`, `durations.py`, `script_text.py` and
  `submitter.py`;
- waiting for a job: `attach.py`, `waiting.py` and `suitability.py`;
- printing: `columns.py`, `text.py`, `pacing.py` and `remains.py`;
- parallel jobs: `parallel.py`, and `trial.py` for `bpspool pe test`.
"""
