"""What the spooler and the agents agree on: the only part of the agent that the spooler imports.

An agent dials the master's one port, says `Hello` with the attempts that it holds, and is welcomed.
From then on the spooler orders steps, and the agent reports on them. docs/internals/protocol.md
has a row for each message.

Invariants:
- Any message may be lost, late or repeated. It names its attempt, and is safe to get twice.
- A `Hello` makes up for all that was lost: each side then sends again what the other lacks.
- An agent of another version is refused; wire.py says what every version must keep.
- Tags and field names are sent and stored, so a new name in the code keeps the old one there.

Read attempt.py, messages.py and wire.py, then master_port.py. The other files are formats that both
sides read: the join file, the trace, rule files and MPI's host files.
"""
