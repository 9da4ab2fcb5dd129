"""The `bpspool` command: a file for each verb.

A verb is a short-lived process that runs as its user. Most verbs send one typed request
(spooler/model/requests.py), and print the reply as a table or as JSON. `up`, `down`, `serve`,
`agent` and `restore` manage the daemons and their files instead, and `run` becomes the C client.

Invariants:
- The spooler checks the caller's rights, so nothing here has to be trusted.
- A failure is one line and a non-zero exit: a verb raises `Refusal`, and main.py prints it.
- Text from users or nodes passes `printable` before it reaches a terminal.
- Only the verb that was asked for is imported, which keeps the start short.

Read main.py, command_line.py and session.py, then a small verb such as status.py. A file that is
not a verb serves one: run_*.py serve `run`; trace_*.py serve `trace`, `why` and `advise`;
diagnosis.py, `doctor`; and rollout.py, `node`.
"""
