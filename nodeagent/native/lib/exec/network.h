/* The job's one network, as the hook and the connector both know it. docs/reference/network.md
 * describes it, and migration/network_files.py makes the files that are named here. */
#pragma once
#include <stdint.h>

#include "address.h"
#include "hook_environment.h"

#define CONNECTOR "connector"
#define CONNECTOR_TITLE "bpspool-connect" /* As ps shows it: a name that no user's program has. */

#define SOCKET_CALL "socket_call"
/* Exit statuses above every errno that a socket gives. The last two answer F_GETLK. */
enum { SOCKET_CALL_NOT_MADE = 126, SOCKET_CALL_READ_LOCKED = 200, SOCKET_CALL_WRITE_LOCKED };

/* The connector answers with 0, an errno, or one of these. */
enum {
    NO_ANSWER = -1,
    CONNECT_HERE = -2, /* The program's own host is the right one after all. */
    PORT_IS_FOREIGN = -3, /* Another user has it, so SO_REUSEPORT is of no help. */
};

struct resolved_name {
    char canonical[256];
    char addresses[16][INET6_ADDRSTRLEN]; /* As text. Those that are not used are empty. */
};

/* Two hosts of the job have made, or want, what each has its own of: a file, shared memory, or a pid. */
struct clash {
    char line[512]; /* With the cause and the cure. If there is none, it has at most an enum agreement. */
};

/* What a program does with a path. A question about the path starts with it. */
enum use { USE_LOOK = 'l', USE_READ = 'r', USE_LIST = 'd', USE_WRITE = 'w' };

/* What else the master can say of a path on a node that has no view. */
enum agreement {
    SAME_DIRECTORY = '=', /* The nearest directory is one for both hosts. */
    CANNOT_CHANGE = '.',  /* The script may not write there. */
    MASTER_LACKS = '-',
};

/* In the descendants' folder, and followed by a keeper's pid: the paths that its program has written on
 * the node's own disks, each with a NUL. */
#define OWN_FILES_LIST "/own-files-"

/* Stands for a path in a question about a System V object. The kind is "shm", "sem" or "msg". */
#define SYSTEM_V_NAME "the System V %.3s key 0x%08x"

/* FNV-1a. */
static inline uint64_t hash_of_bytes(const void *bytes, size_t length) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}

enum role { ROLE_ALONE, ROLE_MASTER, ROLE_NODE };

/* The master is alone until the attempt has a program elsewhere. */
enum role network_role(const char *agent, const char *attempt);

/* `path` needs HOOK_PATH_MAX + 32 bytes. */
void network_hosts_path(char *path, const char *agent, const char *attempt);

/* Whether the Unix socket is about the host itself, so that no connection to it goes to another. */
bool network_is_hosts_own(const struct hook_environment *hook, const char *path);

/* Whether the path fits one of the patterns that the agent keeps in a link, a line each
 * (nodeagent/view/views.py); or -1 if there is no such link. */
int network_is_own_path(const char *agent, const char *link, const char *path);

/* On a node: notes that this attempt has begun to listen at a TCP port. */
void network_note_listener(const char *agent, const char *attempt, int port);

enum listener {
    LISTENER_NONE,
    LISTENER_FOREIGN, /* Another user's, or another job's. */
    LISTENER_UNNOTED, /* The owner's. It may be a static program of this job. */
    LISTENER_OURS,
};

/* On a node: whose socket would get what is sent to this loopback address. */
enum listener network_listener(const char *agent, const char *attempt, const struct address *address,
                               int protocol);
