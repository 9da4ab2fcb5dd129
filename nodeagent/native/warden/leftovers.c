/* Names the processes that a step's program has left running. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tree.h"
#include "warden.h"

enum { MOST_NAMED = 48, SETTLE_MICROSECONDS = 2000 };
#define SETTLE_SECONDS 0.25

/* Adds its name to record.detail, and returns whether it is using or awaiting a CPU or a disk. */
static bool add_name(pid_t pid) {
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    close(fd);
    text[length < 0 ? 0 : length] = 0;
    char *start = strchr(text, '('), *end = strrchr(text, ')');
    if (!start || !end || end[2] == 'Z')
        return false;
    size_t used = strlen(record.detail);
    snprintf(record.detail + used, sizeof record.detail - used, "%.*s\n", (int)(end - start - 1),
             start + 1);
    return end[2] == 'R' || end[2] == 'D';
}

/* Just after `nohup prog &` the process is still called bash, or nohup. So a busy one is given a
   moment to reach its last exec. */
void leftovers_name(void) {
    for (double deadline = tree_clock() + SETTLE_SECONDS;; usleep(SETTLE_MICROSECONDS)) {
        pid_t pids[MOST_NAMED];
        bool is_busy = false;
        record.detail[0] = 0;
        for (size_t i = 0, count = tree_list(pids, MOST_NAMED); i < count; i++)
            is_busy |= add_name(pids[i]);
        if (!is_busy || tree_clock() > deadline)
            return;
    }
}
