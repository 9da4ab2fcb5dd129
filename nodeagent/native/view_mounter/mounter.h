/* The mounter builds one view, and lets the job's keepers and wardens into it.

   A view is a mount namespace. Its root is a small tmpfs, on which each top directory is mounted
   from the node or from viewfs, as nodeagent/view/plan.py has decided. The mounts are in no other
   namespace, so the kernel removes them when the last process has left, however that comes about.

   Under an agent that is root, only the building is done as root. Under any other, it is done in a
   user namespace, where the agent's user has the number that the job's owner has on the master.

       main.c     the two ends of the file system, and those who enter
       mounts.c   the namespaces and what is mounted in them */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* These return NULL, or with errno set what they could not do. */
const char *mounts_enter_user_namespace(uid_t uid, gid_t gid);
const char *mounts_open_device(int *device);

/* Enters a new mount namespace, and mounts the FUSE device there. `stage` is an empty directory. */
const char *mounts_begin(const char *stage, uid_t uid, gid_t gid, int device);

/* Mounts the parts, and makes the result the root. Each has its origin: a path, or a
   link's target. `node_outside` is the node's root in the agent's namespace. */
const char *mounts_finish(char **parts, char **origins, int node_outside);

/* Call as the owner. Removes the mount points that were made in the node's own directories, unless
   another view uses them. */
void mounts_remove_points(void);
