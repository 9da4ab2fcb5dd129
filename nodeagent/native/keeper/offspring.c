#include "offspring.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "brood.h"
#include "launch.h"
#include "waiting.h"

static const double REPORT_SECONDS = 1;

static struct arming arming;
static bool armed;

/* All keepers of the attempt here share the file. */
static bool store_table(const char *table, size_t size) {
    if (access(arming.table, R_OK) == 0)
        return true;
    char fresh[ARMING_PATH_MAX + 16];
    snprintf(fresh, sizeof fresh, "%s.%d", arming.table, getpid());
    int fd = open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 && write(fd, table, size) == (ssize_t)size;
    return close(fd) == 0 && written && rename(fresh, arming.table) == 0;
}

struct arming *offspring_prepare(const char *rules, size_t length) {
    const char *end = rules + length, *name = length ? memchr(rules, 0, length) : NULL;
    const char *table = name ? memchr(name + 1, 0, end - name - 1) : NULL;
    armed = table && brood_arm(&arming, launch.agent, rules, name + 1, getpid()) &&
            store_table(table + 1, end - table - 1);
    return armed ? &arming : NULL;
}

static void send_new_lines(void) {
    static off_t sent;
    int fd = open(arming.trace, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    for (ssize_t length; (length = pread(fd, channel_scratch, CHUNK, sent)) > 0; sent += length) {
        const char *last = memrchr(channel_scratch, '\n', length);
        if (!last)
            break;
        length = last + 1 - channel_scratch;
        channel_send(MESSAGE_TRACE, 0, 0, channel_scratch, length);
    }
    close(fd);
}

void offspring_report(bool at_once) {
    static double due;
    if (!armed)
        return;
    double now = monotonic_seconds();
    if (at_once || now >= due) {
        send_new_lines();
        due = now + REPORT_SECONDS;
    }
    wait_at_most(due - now);
}

void offspring_forget(void) {
    if (armed)
        unlink(arming.trace);
}
