#include "onward.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "errand.h"
#include "executable.h"
#include "table.h"
#include "ties.h"
#include "trace.h"

/* The file `heirs` has a pid for each elder. Two that meet in one place only ask the hub more. */
enum { HEIR_PLACES = 4093 };

void onward_send_rules(void) {
    const struct arming *arming = &errand.handover.arming;
    struct table table;
    if (errand.context.by_hand || arming->slots == 1 || !table_open(&table, arming->table))
        return;
    const char *name = base_name(arming->table);
    channel_send(MESSAGE_RULES, 0, 0, errand.attempt, strlen(errand.attempt) + 1);
    channel_send(MESSAGE_RULES, 0, 0, name, strlen(name) + 1);
    channel_send(MESSAGE_RULES, 0, 0, table.text, table.size);
    table_close(&table);
}

void onward_keep_trace(const struct message *message) {
    const char *line = message->data, *end = line + message->length;
    for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1)
        trace_relayed(errand.handover.arming.trace, errand.node, line, next - line);
}

static bool is_running(pid_t pid) {
    struct pollfd process = {.fd = pid > 0 ? syscall(SYS_pidfd_open, pid, 0) : -1, .events = POLLIN};
    bool running = process.fd >= 0 && poll(&process, 1, 0) == 0;
    close(process.fd);
    return running;
}

/* A program lends its slot to one child at a time, which then needs no word from the hub. */
static bool inherit_slot(const struct arming *arming) {
    char path[ARMING_PATH_MAX + 8];
    snprintf(path, sizeof path, "%s/heirs", arming->brood);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    pid_t heir = 0, self = getpid();
    off_t place = arming->elder % HEIR_PLACES * sizeof heir;
    struct flock lock = {.l_type = F_WRLCK, .l_start = place, .l_len = sizeof heir};
    bool inherited = fcntl(fd, F_SETLK, &lock) == 0 && pread(fd, &heir, sizeof heir, place) >= 0 &&
                     !is_running(heir) && pwrite(fd, &self, sizeof self, place) > 0;
    close(fd);
    return inherited;
}

static void begin_trace(void) {
    char resolved[PATH_MAX];
    mode_t mask = umask(0);
    close(open(errand.trace, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    umask(mask);
    const char *path = realpath(errand.path, resolved) ? resolved : errand.path;
    trace_started(errand.trace,
                  &(struct trace_start){trace_now(), getpid(), getppid(), errand.attempt, path,
                                        "its parent's node had no free slot", errand.argv});
}

void onward_begin(void) {
    begin_trace();
    const char *tie = ties_in_plain_sight();
    if (tie)
        errand_stay(tie, STATUS_LOST);
    /* Under `ulimit -f` the write could be fatal. */
    struct rlimit size;
    getrlimit(RLIMIT_FSIZE, &size);
    if (size.rlim_cur >= HEIR_PLACES * sizeof(pid_t) && inherit_slot(&errand.handover.arming))
        errand_stay("it has its parent's slot", STATUS_LOST);
}
