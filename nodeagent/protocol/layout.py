"""The names in an agent's directory that others rely on. Jobs find it in $BPSPOOL_AGENT."""

SPOOLER_SOCKET = "spooler.sock"  # Forwarded on a node; on the master, a link to the real one.
PROGRAMS = "bin"  # Links to the ghost, the keeper, the warden and the hook.
TRACES = "traces"  # On the master: one file a job, named by its id and owned by its owner.
OWN_COMMAND = "bpspool"  # Of the links to commands, the one that does not lead to the client.
