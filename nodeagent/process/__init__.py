"""Starts, limits, measures and ends the processes of attempts.

All that one attempt runs on this host is one process tree, with one set of limits. Each branch of
the tree hangs from a warden or a keeper, which is its subreaper. The agent talks to that process
through a record: a file that first holds its order, and in the end its result.

Invariants:
- A record is locked for as long as its process lives, so a restarted agent can adopt the process.
- The agent never acts as a user. It writes an order, and the C program drops to the user.
- A tree is reported as empty only when all its processes have gone, orphans included.
- Limits are a cgroup's where the agent may make one. Elsewhere memory is sampled through /proc.

Read tree.py and record.py first. starter.py starts a process, with an order from launcher.py, and
supervisor.py watches it until it ends. limiter.py applies what hardware.py allows, through
cgroups.py or procfs.py. rule_table.py compiles what the hook needs to know. spare_wardens.py lets
one warden run several short tasks in turn.
"""
