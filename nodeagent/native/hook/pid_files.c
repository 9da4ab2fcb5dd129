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
#include "ask_connector.h"
#include "executable.h"
#include "paths.h"

#define DIGITS "0123456789"

/* Or 0. A shell's child opens the file that the shell, or the program above that, has named. */
static pid_t own_pid_in(const char *path) {
    for (const char *at = path; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS)) {
        unsigned long number = strtoul(at, NULL, 10);
        if (number > 99 && (number == (unsigned)active_hook->lender || number == (unsigned)getpid() ||
                            number == (unsigned)getppid()))
            return number;
    }
    return 0;
}

bool has_jobs_pids(void) {
    static const char FIRST[] = "pid_namespace\n";
    char name[sizeof FIRST] = "";
    int fd = open("/proc/1/comm", O_RDONLY | O_CLOEXEC);
    bool found = read(fd, name, sizeof name - 1) > 0 && !strcmp(name, FIRST);
    close(fd);
    return found;
}

static __attribute__((noinline)) bool fail_job(const char *path) {
    char line[512];
    snprintf(line, sizeof line,
             "%.200s is named by a pid that two hosts of the job have given out; name it with mktemp", path);
    return finds_clash("report", line, NULL);
}

/* A moved program has its ghost's pid, so one other process is to be expected. */
bool pid_file_is_anothers(int folder, const char *path) {
    int former = errno;
    pid_t pid = own_pid_in(base_name(path));
    bool is_moved = active_hook->keeper && pid == active_hook->lender;
    if (pid && faccessat(folder, path, F_OK, 0) == 0 && hook_role() != ROLE_ALONE &&
        (!active_hook->keeper || has_jobs_pids()) && agent_finds_pid(active_hook, pid, 1 + is_moved) && fail_job(path))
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

bool pid_file_is_claimed(int folder, const char *path) {
    static uint64_t claimed;
    if (!active_hook->keeper) return false;
    int former = errno;
    bool needs_claim = own_pid_in(base_name(path)) && !has_jobs_pids() && hook_role() == ROLE_NODE;
    uint64_t hash = needs_claim ? hash_of_handle(folder, path) : 0;
    errno = former;
    if (!hash || hash == claimed) return false;
    char subject[256];
    snprintf(subject, sizeof subject, "%016" PRIx64 " %s", claimed = hash, path);
    return finds_clash("claim-file", subject, NULL);
}
