#include "connectors.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "network.h"
#include "tree.h"
#include "waiting.h"

/* A server that does not read must not hold up the program's end for good. */
static const double FINISH_SECONDS = 10;
enum { PROCESSES_MAX = 4096 };

/* Its name is still there while it is ending, which its executable is not. */
bool is_connector(pid_t pid) {
    char text[64];
    snprintf(text, sizeof text, "/proc/%d/comm", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, text, sizeof text);
    close(fd);
    return length == sizeof CONNECTOR_TITLE && !memcmp(text, CONNECTOR_TITLE "\n", length);
}

/* A connector leads a session, in which its ghosts are too. */
static bool has_only_connectors(void) {
    static pid_t pids[PROCESSES_MAX];
    size_t count = tree_list(pids, PROCESSES_MAX);
    for (size_t i = 0; i < count; i++) {
        pid_t leader = getsid(pids[i]);
        if (leader >= 0 && !is_connector(leader))
            return false;
    }
    return true;
}

bool connectors_are_finishing(void) {
    static double deadline;
    double now = monotonic_seconds();
    if (!deadline)
        deadline = has_only_connectors() ? now + FINISH_SECONDS : now;
    if (now < deadline)
        wait_at_most(deadline - now);
    return now < deadline;
}
