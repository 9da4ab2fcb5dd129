"""The agent's state machine: events go in, effects come out, and nothing here does I/O.

An event is a message from the spooler, or something that has happened on this host. The time comes
with it. The agent holds an attempt from its first `Run` or `Admit` until the spooler's `Forget`:

    Run ---> the step runs ---> its program ends ---> what it left is killed ---> StepEnded
     ^                                                                               |
     `------------------------------ the attempt's next step ------------------------'

A step that prepares for a later one, such as a prolog, may leave its daemons running.

Invariants:
- Any message may come twice. A step that was started, or that precedes one, does not start again.
- A result is sent again and again until the spooler has shown that it has it.
- `Remember` reaches the journal before the effects beside it are carried out, and `Erase` after
  them. So an agent that dies within a `Release` repeats it.
- When the lease ends, moved programs are killed, and each step is killed or paused.

Read state.py, events.py and effects.py, then the handlers in steps.py and lease.py. machine.py is
the way in. nodeagent/agent.py drives it, and so does the simulator.
"""
