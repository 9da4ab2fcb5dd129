#include "ancestry.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { START_SIZE = 64, DEPTH_MAX = 64 };

/* The start of its `stat` is "PID (NAME) STATE PARENT". Returns the parent. */
static pid_t read_start(pid_t pid, char text[START_SIZE]) {
    snprintf(text, START_SIZE, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, text, START_SIZE - 1);
    close(fd);
    text[length > 0 ? length : 0] = 0;
    const char *end = strrchr(text, ')');
    return end && strlen(end) > 4 ? atoi(end + 4) : 0;
}

pid_t parent_of(pid_t pid) { return read_start(pid, (char[START_SIZE]){0}); }

static pid_t subreaper_above(pid_t pid) {
    char text[START_SIZE];
    for (int depth = 0; pid > 1 && depth < DEPTH_MAX; depth++) {
        pid_t parent = read_start(pid, text);
        if (strstr(text, " (warden) ") || strstr(text, " (keeper) ")) return pid;
        pid = parent;
    }
    return 0;
}

bool is_relative(pid_t pid) {
    static pid_t own;
    own = own ?: subreaper_above(getppid());
    return own && subreaper_above(pid) == own;
}

bool has_jobs_pids(void) {
    char text[START_SIZE];
    return read_start(1, text), strstr(text, " (pid_namespace) ");
}
