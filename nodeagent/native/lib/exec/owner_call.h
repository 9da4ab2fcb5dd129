/* How a process in a user namespace learns or changes the owner of a file on the node's own mounts.
 *
 * There, every id but the job's owner's shows as UNMAPPED_ID. The caller sends a descriptor and this
 * struct to owner_server, which is outside the namespace, and gets the struct back. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { UNMAPPED_ID = 65534 };

struct owner_call {
    uint32_t uid, gid; /* As in struct view_owner. */
    int32_t changes, error;
};

/* Returns false if the node has no such server, or its agent is away. */
bool owner_call(const char *agent, int fd, struct owner_call *call);
