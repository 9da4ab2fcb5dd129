"""DAGMan: the program that checks and submits a DAG, and that then runs it as a job.

It is a client of the spooler, and runs as the DAG's owner because it reads their files long after
the submission. Only the two commands that exec it, in `dialects/condor/condor_dagman.py`, run
inside the spooler.

A DAG's files become one `Graph`. Each node of it has a `Phase`:

    waiting -> pre -> ready -> queued -> post -> done
       |        ^                          |
       |        +------- on a retry -------+---> failed
       +-> futile, when an ancestor has failed

Invariants:

- `Progress` alone moves a node on, and does no I/O. `run.py` reports events to it and carries out
  what it decides.
- The program may be killed at any instant. The names in a batch are in the journal before their
  jobs are submitted, and the spooler accepts a batch in order, so no node is submitted twice.
- Journals and rescue files outlive a release. The tags and fields of their entries never change.

Read it in this order:

1. What a DAG is: `graph.py`, then `statements.py`, `parser.py` and `properties.py`, which build it.
2. Its rules: `node_state.py` and `progress.py`.
3. The commands: `__main__.py`, `options.py` and `settings.py`, then `submit.py` and `run.py`.
4. The nodes' work: `node_jobs.py`, `children.py` and `scripts.py`; `client.py` calls the spooler.
5. Recovery: `dag_journal.py`, `rescue.py`, `lock.py` and `full_disk.py`.
6. What it writes for others: `out_file.py`, `reports.py` and `status_files.py`.
"""
