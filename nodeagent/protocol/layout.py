"""The names in an agent's directory that others rely on. Jobs find it in $BPSPOOL_AGENT."""

SPOOLER_SOCKET = "spooler.sock"  # Forwarded on a node; on the master, a link to the real one.
HANDOVER_SOCKET = "handover.sock"  # On the master: where the spooler shares its port.
SSH_SOCKET = "ssh.sock"  # On a node that is reached by ssh alone: it leads to the master's port.
LEAVE_SIGNAL = "SIGUSR1"  # Tells such a node's agent to end its jobs, and to stop.
PROGRAMS = "bin"  # Links to the ghost, the keeper, the warden and the hook.
TRACES = "traces"  # Where its script ran: one file a job, named by its id and owned by its owner.
OWN_COMMAND = "bpspool"  # Of the links to commands, the one that does not lead to the client.
FOR_LOGINS = "logins"  # A link to the directory itself, while commands outside jobs may use it.
