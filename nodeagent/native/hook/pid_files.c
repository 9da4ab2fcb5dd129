/* Notices when `tmp.$$` is one file for two processes.
 *
 * The master's counter may reach the pids that a node gives out. Whoever finds such a file there
 * already asks whether the job has a second process with that pid.
 *
 * Nodes that can make no pid namespace may well give out the same pid at the same moment. Whoever
 * writes such a file there claims it for its node. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent_call.h"
#include "ancestry.h"
#include "ask_connector.h"
#include "executable.h"
#include "paths.h"

#define DIGITS "0123456789"

/* Where it stands, or NULL. A shell's child opens the file that the shell, or the program above that,
 * has named. */
static const char *find_own_pid(const char *path) {
    for (const char *at = path; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS)) {
        unsigned long number = strtoul(at, NULL, 10);
        if (number > 99 && (number == (unsigned)active_hook->lender || number == (unsigned)getpid() ||
                            number == (unsigned)getppid()))
            return at;
    }
    return NULL;
}

static __attribute__((noinline)) bool fail_job(const char *path) {
    char line[512];
    snprintf(line, sizeof line,
             "%.200s is named by a pid that two hosts of the job have given out; name it with mktemp", path);
    return finds_clash("report", line, NULL);
}

/* A moved program and its ghost have one pid. The keeper's other children are taken for such too. */
static bool is_given_out_twice(pid_t pid) {
    pid_t parent = parent_of(pid);
    bool has_twin = !parent || parent == active_hook->keeper || is_ghost(pid);
    return (!active_hook->keeper || has_jobs_pids()) && agent_finds_pid(active_hook, pid, 1 + has_twin);
}

bool pid_file_is_anothers(int folder, const char *path) {
    int former = errno;
    const char *pid = find_own_pid(base_name(path));
    if (pid && faccessat(folder, path, F_OK, 0) == 0 && hook_role() != ROLE_ALONE &&
        is_given_out_twice(atoi(pid)) && fail_job(path))
        return true;
    errno = former;
    return false;
}

/* A file's handle is the same on all clients of its server. Unlike its inode, no later file has it. */
static uint64_t hash_of_handle(int folder, const char *path) {
    struct {
        struct file_handle head;
        unsigned char bytes[MAX_HANDLE_SZ];
    } handle = {.head.handle_bytes = MAX_HANDLE_SZ};
    if (name_to_handle_at(folder, path, &handle.head, &(int){0}, AT_SYMLINK_FOLLOW) < 0) return 0;
    return hash_of_bytes(handle.bytes, handle.head.handle_bytes);
}

/* A directory that is named by the pid stands for all that is in it. */
bool pid_file_is_claimed(int folder, const char *path) {
    enum { HASH_DIGITS = 16 };
    static uint64_t claimed;
    if (!active_hook->keeper) return false;
    char subject[512], *named = subject + HASH_DIGITS + 1;
    int former = errno;
    const char *pid = find_own_pid(path);
    uint64_t hash = 0;
    if (pid && !has_jobs_pids() && hook_role() == ROLE_NODE) {
        snprintf(named, sizeof subject - (named - subject), "%.*s", (int)(strchrnul(pid, '/') - path), path);
        hash = hash_of_handle(folder, named);
    }
    errno = former;
    if (!hash || hash == claimed) return false;
    sprintf(subject, "%0*" PRIx64, HASH_DIGITS, claimed = hash);
    subject[HASH_DIGITS] = ' ';
    return finds_clash("claim-file", subject, NULL);
}
