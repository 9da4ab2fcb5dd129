/* Finds out who else holds an open file or a pipe of the program's.

   The keeper may open the file itself only if nobody moves the shared offset meanwhile: every other
   holder is an ancestor that waits for this one child. Any doubt counts as "no". */
#include <errno.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procfs.h"
#include "stream.h"

enum {
    LOW_NUMBERS = 20, /* Shells put descriptors aside from 10 upwards. */
    PROCESSES_MAX = 256,
    DEPTH_MAX = 32,
};

struct family {
    pid_t waiting[DEPTH_MAX]; /* The ghost, and the holders that wait for it. */
    int depth, budget, fd;
};

int same_description(int pid, int theirs, int ours) {
    long order = syscall(SYS_kcmp, pid, getpid(), KCMP_FILE, theirs, ours);
    if (order < 0)
        return errno == EBADF || errno == ESRCH ? 0 : -1;
    return order == 0;
}

static int holds(pid_t pid, int fd) {
    int found = same_description(pid, fd, fd);
    for (int number = 0; !found && number < LOW_NUMBERS; number++)
        found = same_description(pid, number, fd);
    return found;
}

static bool waits_only_for(pid_t pid, pid_t child) {
    char text[128], expected[32];
    snprintf(expected, sizeof expected, "%d ", child);
    return read_about(pid, "wchan", text, sizeof text) && strcmp(text, "do_wait") == 0 &&
           read_about(pid, "children", text, sizeof text) && strcmp(text, expected) == 0;
}

static bool is_waiting(const struct family *family, pid_t pid) {
    for (int i = 0; i < family->depth; i++)
        if (family->waiting[i] == pid)
            return true;
    return false;
}

static bool none_below_holds(struct family *family, pid_t pid) {
    char children[2048], *rest = children;
    if (!read_about(pid, "children", children, sizeof children))
        return kill(pid, 0) < 0 && errno == ESRCH;
    for (pid_t child; (child = strtol(rest, &rest, 10)) > 0;) {
        if (--family->budget < 0 || (!is_waiting(family, child) && holds(child, family->fd)))
            return false;
        if (!none_below_holds(family, child))
            return false;
    }
    return true;
}

bool sole_holder(int fd) {
    struct family family = {.waiting = {getpid()}, .depth = 1, .budget = PROCESSES_MAX, .fd = fd};
    pid_t pid = getppid(), parent;
    for (int held; (parent = parent_within_job(pid)) > 0 && (held = holds(pid, fd)); pid = parent) {
        pid_t child = family.waiting[family.depth - 1];
        if (held < 0 || family.depth == DEPTH_MAX || !waits_only_for(pid, child))
            return false;
        family.waiting[family.depth++] = pid;
    }
    if (parent <= 0) /* It was opened outside the job, where anyone may hold it. */
        return false;
    for (; parent > 0; parent = parent_within_job(pid))
        pid = parent;
    return parent == 0 && none_below_holds(&family, pid);
}
