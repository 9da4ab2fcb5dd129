#pragma once

/* The command line, as nodeagent/view/views.py writes it. */
struct commission {
    const char *stage; /* An empty directory, on which the view is put together. */
    char **parts;      /* The plan. After each part comes its origin: a path, or a link's target. */
    char **client, **client_environment; /* sshfs */
    char **server, **server_environment; /* The ghost of sftp-server. */
};

/* mounts.c. The first two exit on failure. */

/* Enters a new namespace, and mounts the master's root there. Returns the FUSE device. */
int mounts_begin(const char *stage);

/* Mounts the parts, and makes the result the root. Returns a descriptor for the master's root.
   `node_outside` is the node's root in the agent's namespace. */
int mounts_finish(char **parts, int node_outside);

/* Call as the owner. Removes the mount points of grafts, unless another view uses them. */
void mounts_remove_grafts(void);
