/* Takes a keeper into its attempt's pid namespace on this node, which pid_namespace/main.c holds.

   There a program has its ghost's pid, and every other process has one from a range that the hub has
   given to this node alone. The process that the agent started stays outside (proxy.h). */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { PID_NAMESPACE_FD = 6 }; /* A connection to the holder. nodeagent/process/ has the same. */

/* The holder sends these descriptors, the last only if it made one. Its packet is the inode of the
   mount namespace that it has copied, which must be the caller's. */
enum { NAMESPACE_OF_PIDS, NAMESPACE_OF_MOUNTS, NAMESPACE_OF_USERS, NAMESPACE_KINDS };
uint64_t mount_namespace_inode(void);

/* A keeper's way from root to its owner, in place of launcher_become(). Returns false if it was
   ordered into a namespace and could not enter. */
bool pid_namespace_become_owner(void);

/* fork(), but the parent waits for the child's exec, and the child has the `wanted` pid if this is
   a namespace in which that is free. Call it once: it gives up the right to choose a pid. */
pid_t pid_namespace_fork(pid_t wanted);
