#include "measuring.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "channel.h"
#include "messages.h"
#include "scoreboard.h"
#include "tree.h"
#include "waiting.h"

/* Thousands of programs report through one master, so a small change waits for a while. */
enum { PARTS = 20, PROCESSES_MAX = 1024 };
static const double SHORTEST_PAUSE = 0.1, LONGEST_PAUSE = 1, SMALL_CHANGE_SECONDS = 5;

static void add_process(struct measurement *sum, pid_t pid) {
    char text[1024];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length < 0 ? 0 : length] = 0;
    int64_t fields[STAT_RESIDENT + 1] = {0};
    char *at = strrchr(text, ')');
    for (int number = STAT_STATE; at && number <= STAT_RESIDENT; number++)
        if ((at = strchr(at, ' ')))
            fields[number] = strtoll(++at, NULL, 10);
    sum->user_ticks += fields[STAT_USER] + fields[STAT_CHILDRENS_USER];
    sum->system_ticks += fields[STAT_SYSTEM] + fields[STAT_CHILDRENS_SYSTEM];
    sum->virtual_kilobytes += fields[STAT_VIRTUAL] / 1024;
    sum->resident_kilobytes += fields[STAT_RESIDENT] * (getpagesize() / 1024);
}

static int64_t larger(int64_t one, int64_t other) { return one > other ? one : other; }

/* A child that is reaped during the walk is missed once, and CPU time must never go back. */
static struct measurement measure(const struct measurement *last) {
    pid_t pids[PROCESSES_MAX];
    struct measurement sum = {0};
    for (size_t count = tree_list(pids, PROCESSES_MAX), i = 0; i < count; i++)
        add_process(&sum, pids[i]);
    sum.user_ticks = larger(sum.user_ticks, last->user_ticks);
    sum.system_ticks = larger(sum.system_ticks, last->system_ticks);
    sum.peak_kilobytes = larger(sum.resident_kilobytes, last->peak_kilobytes);
    return sum;
}

static bool is_far(int64_t now, int64_t before) { return llabs(now - before) > before / PARTS; }

static bool differs_much(const struct measurement *now, const struct measurement *before) {
    return is_far(now->user_ticks + now->system_ticks, before->user_ticks + before->system_ticks) ||
           is_far(now->resident_kilobytes, before->resident_kilobytes);
}

void measuring_report(void) {
    static struct measurement latest, sent;
    static double began, due, sent_at;
    double now = monotonic_seconds();
    if (!began)
        due = (began = now) + SHORTEST_PAUSE;
    if (now >= due) {
        latest = measure(&latest);
        bool is_stale = now >= sent_at + SMALL_CHANGE_SECONDS && memcmp(&latest, &sent, sizeof sent);
        if (channel_attached() && (is_stale || differs_much(&latest, &sent))) {
            channel_send(MESSAGE_MEASURED, 0, 0, &latest, sizeof latest);
            sent = latest;
            sent_at = now;
        }
        double pause = (now - began) / PARTS;
        due = now + (pause < SHORTEST_PAUSE ? SHORTEST_PAUSE : pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE);
    }
    wait_at_most(due - now);
}
