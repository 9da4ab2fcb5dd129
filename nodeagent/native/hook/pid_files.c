/* Nodes that can make no pid namespace may give out the same pid, and `tmp.$$` on a shared file system
 * is then one file for two processes. Whoever writes such a file there claims it for its node. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ask_connector.h"
#include "open.h"

#define DIGITS "0123456789"

/* A shell's child opens the file that the shell, or the program above that, has named. */
static bool has_own_pid(const char *path) {
    for (const char *at = path; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS)) {
        unsigned long number = strtoul(at, NULL, 10);
        if (number > 99 && (number == (unsigned)active_hook->lender || number == (unsigned)getpid() ||
                            number == (unsigned)getppid()))
            return true;
    }
    return false;
}

static bool has_jobs_pids(void) {
    static const char FIRST[] = "pid_namespace\n";
    char name[sizeof FIRST] = "";
    int fd = open("/proc/1/comm", O_RDONLY | O_CLOEXEC);
    bool found = read(fd, name, sizeof name - 1) > 0 && !strcmp(name, FIRST);
    close(fd);
    return found;
}

/* A file's handle is the same on all clients of its server. Unlike its inode, no later file has it. */
static uint64_t hash_of_handle(int fd) {
    struct {
        struct file_handle head;
        unsigned char bytes[MAX_HANDLE_SZ];
    } handle = {.head.handle_bytes = MAX_HANDLE_SZ};
    uint64_t hash = 0xcbf29ce484222325;
    if (name_to_handle_at(fd, "", &handle.head, &(int){0}, AT_EMPTY_PATH) < 0) return 0;
    for (unsigned i = 0; i < handle.head.handle_bytes; i++) hash = (hash ^ handle.bytes[i]) * 0x100000001b3;
    return hash;
}

bool pid_file_is_shared(int fd, const char *path) {
    static uint64_t claimed;
    if (!active_hook || !active_hook->keeper) return false;
    int former = errno;
    uint64_t hash = has_own_pid(path) && !has_jobs_pids() && hook_role() == ROLE_NODE ? hash_of_handle(fd) : 0;
    errno = former;
    if (!hash || hash == claimed) return false;
    char subject[256];
    snprintf(subject, sizeof subject, "%016" PRIx64 " %s", claimed = hash, path);
    return finds_clash("claim-file", subject);
}
