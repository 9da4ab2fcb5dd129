"""The agent that runs on every host. Nothing in this package is a public interface.

The spooler tells an agent to run a step of an attempt, and the agent starts a warden for it. When a
script starts a heavy program, a ghost takes its place, and the agents start a keeper for it on a
node. The agent itself runs no user's code, and its death stops no job.

    core/        decides about steps and the lease       no I/O and no clock
    moving/      decides about moved programs            no I/O and no clock
    process/     starts, limits and ends processes       carries out what core/ decides
    migration/   talks to ghosts and keepers             carries out what moving/ decides
    relay/       carries bytes between agents
    view/        shows a node the master's files
    protocol/    what it and the spooler agree on
    native/      the C programs; its README says which is which

Invariants:
- A step is in the journal before it starts, so a restarted agent never starts it twice.
- Wardens and keepers report through files, so whichever agent runs next finds their results.
- Once a node's lease has ended, no process of a job runs there, even if the agent is dead.
- The agent imports nothing of the spooler. pyproject.toml has its layers.

Read core/, then agent.py, which is the event loop, with journal.py and spooler_connection.py. Then
read process/ for a step, or moving/ and migration/ for a moved program.
"""
