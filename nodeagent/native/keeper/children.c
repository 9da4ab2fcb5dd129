#include "children.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "descendants.h"
#include "launch.h"
#include "order.h"
#include "own_files.h"
#include "tree.h"
#include "waiting.h"

enum { PROCESSES_LOOKED_AT = 256 };
static const double REPORT_SECONDS = 1;

static struct hook_environment hook;
static bool has_hook;

/* All keepers of the attempt here share the file. */
static bool store_table(const char *table, size_t size) {
    if (access(hook.table, R_OK) == 0)
        return true;
    char fresh[HOOK_PATH_MAX + 16];
    snprintf(fresh, sizeof fresh, "%s.%d", hook.table, getpid());
    int fd = open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 && write(fd, table, size) == (ssize_t)size;
    return close(fd) == 0 && written && rename(fresh, hook.table) == 0;
}

struct hook_environment *children_prepare(const char *rules, size_t length) {
    const char *end = rules + length, *name = length ? memchr(rules, 0, length) : NULL;
    const char *table = name ? memchr(name + 1, 0, end - name - 1) : NULL;
    bool spreads = order_number("spreads");
    has_hook = table && descendants_prepare(&hook, launch.agent, rules, name + 1, getpid(), spreads) &&
               store_table(table + 1, end - table - 1);
    return has_hook ? &hook : NULL;
}

static void send_new_lines(void) {
    static off_t sent;
    int fd = open(hook.trace, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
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

void children_report(bool at_once) {
    static double due;
    if (!has_hook || !hook.moves)
        return;
    double now = monotonic_seconds();
    if (at_once || now >= due) {
        send_new_lines();
        due = now + REPORT_SECONDS;
    }
    wait_at_most(due - now);
}

static bool program_outlives(int signal) {
    char line[256];
    unsigned long long mask, any = 0;
    snprintf(line, sizeof line, "/proc/%d/status", launch.pid);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status))
        if (sscanf(line, "SigIgn: %llx", &mask) == 1 || sscanf(line, "SigCgt: %llx", &mask) == 1)
            any |= mask;
    if (status)
        fclose(status);
    return any & signal_bit(signal);
}

static bool group_has_others(void) {
    pid_t pids[PROCESSES_LOOKED_AT];
    for (size_t count = tree_list(pids, PROCESSES_LOOKED_AT), i = 0; i < count; i++)
        if (pids[i] != launch.pid && getpgid(pids[i]) == launch.group)
            return true;
    return false;
}

void children_explain_signal(int signal) {
    char line[256];
    if (signal == SIGCONT || signal == SIGWINCH || !program_outlives(signal) || !group_has_others())
        return;
    snprintf(line, sizeof line, "signal %d came from outside the job, and reaches this program but not its "
             "children; if they need it too, signal their pids, or use `--stay`", signal);
    channel_send(MESSAGE_WARNING, 0, 0, line, strlen(line));
}

void children_report_own_files(void) {
    if (has_hook)
        own_files_report(&hook);
}

void children_forget(void) {
    if (has_hook && hook.moves)
        unlink(hook.trace);
}
