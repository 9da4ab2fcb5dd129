"""The spooler and its commands. Only `spooler.api`, `futures` and `joblib` are public.

The spooler is one process with one thread and one SQLite store. Commands and agents send it events.
Its core turns each event into changes and effects; the changes are committed, and only then are the
effects carried out.

    model/       the data: jobs, attempts, nodes, events and requests
    schedule/    who gets which slots next                 no I/O and no clock
    core/        the life of a job                         no I/O and no clock
    store/       the state on disk
    dialects/    qsub, condor_submit, bpsh and their like, which run inside the spooler
    daemon/      the process: sockets, the event loop and the commits
    native/      the C client behind every classic command; it parses nothing
    admin/       the `bpspool` command
    provision/   gets agents onto machines, by ssh or as pilots
    dagman/      the program that runs a DAG, as a job
    futures/     a process pool whose workers move to nodes; joblib.py gives it to joblib
    classad/     HTCondor's expression language

Invariants:
- Whatever a command was told has happened is on disk, so the spooler may die at any point.
- A call that is repeated after a restart has its effect once.
- The spooler needs no privilege. A client reads and writes its user's files for it.
- Imports follow the layers in pyproject.toml, and reach the agent only through its protocol.

Read model/job.py, then the introductions of core/ and daemon/. api.py is the way in from Python,
through submission.py and connection.py.
"""
