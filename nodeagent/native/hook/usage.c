/* Counts what moved programs used as their ghosts' usage, so that `time` reports it. */
#include <sys/syscall.h>
#include <sys/times.h>
#include <unistd.h>

#include "hook.h"
#include "scoreboard.h"

enum { MILLION = 1000000 };

/* A copy of this process's note on the scoreboard. Programs read their time in inner loops, and in
 * a view even the path to that file can cost a round trip. */
static struct {
    _Atomic pid_t owner; /* A forked child starts from nothing. */
    _Atomic int64_t user, system, peak;
} on_nodes;

void usage_remember(const struct rusage *more) {
    if (on_nodes.owner != getpid()) {
        on_nodes.user = on_nodes.system = on_nodes.peak = 0;
        on_nodes.owner = getpid();
    }
    on_nodes.user += more->ru_utime.tv_sec * (int64_t)MILLION + more->ru_utime.tv_usec;
    on_nodes.system += more->ru_stime.tv_sec * (int64_t)MILLION + more->ru_stime.tv_usec;
    if (more->ru_maxrss > on_nodes.peak) on_nodes.peak = more->ru_maxrss;
}

void usage_recall(void) {
    struct rusage reaped;
    if (syscall(SYS_getrusage, RUSAGE_CHILDREN, &reaped) < 0 || !reaped.ru_maxrss) return;
    struct rusage noted = scoreboard_usage(active_hook->scoreboard, getpid());
    usage_remember(&noted);
}

static struct rusage usage_on_nodes(void) {
    if (on_nodes.owner != getpid()) return (struct rusage){0};
    int64_t user = on_nodes.user, system = on_nodes.system;
    return (struct rusage){.ru_utime = {user / MILLION, user % MILLION},
                           .ru_stime = {system / MILLION, system % MILLION},
                           .ru_maxrss = on_nodes.peak};
}

EXPORTED int getrusage(__rusage_who_t who, struct rusage *usage) {
    int result = (int)syscall(SYS_getrusage, who, usage);
    if (result < 0 || who != RUSAGE_CHILDREN) return result;
    struct rusage more = usage_on_nodes();
    usage_add(usage, &more);
    return result;
}

static clock_t ticks(struct timeval time) {
    return (time.tv_sec * MILLION + time.tv_usec) / (MILLION / sysconf(_SC_CLK_TCK));
}

EXPORTED clock_t times(struct tms *spent) {
    clock_t result = syscall(SYS_times, spent);
    if (!spent || result == -1) return result;
    struct rusage more = usage_on_nodes();
    spent->tms_cutime += ticks(more.ru_utime);
    spent->tms_cstime += ticks(more.ru_stime);
    return result;
}
