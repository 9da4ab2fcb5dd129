/* What the parts of a tunnel share. nodeagent/process/tunnels.py has the same descriptors. */
#pragma once

enum {
    AGENT_FD = 4, /* A tunnel ends when its agent hangs up. */
    NETWORK_FD = 5,
    SECOND_NETWORK_FD = 6, /* Only on the master, between two nodes. */
};

/* Tells the agent why no connection came about, and exits. */
_Noreturn void tunnel_fail(const char *act, const char *cause);

/* Hands rings to the ghost or the keeper at this socket, and carries their bytes until it ends. */
void carry(int local);

/* Passes bytes between the two network connections, until both have ended. */
void splice_connections(void);
