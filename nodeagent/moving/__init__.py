"""What becomes of a heavy program: whether it stays, where it runs, and when it is lost.

The handlers here do no I/O and read no clock. An event and the time go in, the state changes, and
effects come out; nodeagent/migration/ carries those out, and so does the simulator. Every agent
runs the same handlers, and plays up to three parts for a program:

    origin   the host of its ghost    program.py, recovery.py    owns its state
    hub      the master               placement.py               chooses its node, and joins the two
    node     the host of its keeper   keepers.py                 starts it once, and ends it

      .-----in place---------.
      |                      v
    asked ---> placed ---> started ---> ended
     |  ^       |  ^          |           |
     v  |       v  |          v           v
    waiting    refused       lost <-------'      also from asked and placed
                |
                `---> it stays on its origin

Invariants:
- A program starts at most once. It tries another node only after a refusal, when nothing has run.
- A program is declared lost only after its node must have ended it. Its job then fails, unless a
  rule lets its ghost ask again, as for a new program (retrying.py).
- A killed ghost is reaped only when its program can write no more.
- Only the ranges of pids are stored. After an agent's restart, ghosts ask again and keepers are
  found on disk.
- Messages between two agents keep their order, and are lost only together with their link.

In an elastic job the hub keeps a program in `asked` until one of the job's grants is free. Read
elastic_job.py, elastic.py, allotment.py and borrowing.py; then learning.py, cores.py and mpi.py.

Read messages.py, then program.py, placement.py, keepers.py, recovery.py and direct.py. pids.py
and killing.py make its processes one set. machine.py is the way in, and heuristics.py has all that
bpspool knows about particular tools.
"""
