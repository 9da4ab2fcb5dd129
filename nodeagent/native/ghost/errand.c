#include "errand.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "brood.h"
#include "channel.h"
#include "executable.h"
#include "share.h"
#include "trace.h"

struct errand errand;

void errand_complain(const char *format, ...) {
    char line[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    /* If the user's is closed, number 2 may be one of ours, which all have FD_CLOEXEC. */
    if (fcntl(STDERR_FILENO, F_GETFD) == 0)
        dprintf(STDERR_FILENO, "bpspool: %s: %s\n", errand.path, line);
}

static _Noreturn void end_with(int status) {
    errand_end(&(struct ending){.wait_status = W_EXITCODE(status, 0)});
}

void errand_fail(const char *line) {
    errand_complain("%s", line);
    end_with(STATUS_LOST);
}

void errand_stay(const char *reason, int status) {
    if (errand.context.by_hand) {
        errand_complain("%s", reason);
        end_with(status);
    }
    for (int signal = 1; signal < NSIG; signal++)
        if (sigismember(&errand.forwarded, signal) == 1)
            raise(signal);
    sigprocmask(SIG_SETMASK, &errand.mask, NULL);
    if (errand.handover.arming.in_brood)
        arming_set_elder(&errand.handover.arming, getpid());
    handover_stay(&errand.handover, errand.argv, reason);
    int error = errno;
    errand_complain("%s", strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

static void keep_to(const char *cpus) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (char *end; *cpus; cpus = end) {
        long cpu = strtol(cpus, &end, 10);
        if (end == cpus)
            break;
        CPU_SET(cpu, &set);
    }
    if (CPU_COUNT(&set))
        sched_setaffinity(0, sizeof set, &set);
}

void errand_run_in_place(const char *cpus, const char *variables, const char *end) {
    if (errand.handover.arming.in_brood)
        errand_stay("it has a slot on its parent's node", 0);
    struct arming brood;
    char reason[sizeof errand.node + 64];
    snprintf(reason, sizeof reason, "its slot is on this host, %s", errand.node);
    char **environment = errand.environment;
    for (const char *entry = variables; entry < end; entry += strlen(entry) + 1)
        environment = share_apply(environment, entry);
    keep_to(cpus);
    trace_stayed(errand.trace, reason);
    if (brood_arm(&brood, errand.agent, errand.attempt, base_name(errand.handover.arming.table), 0))
        brood_exec(&brood, errand.path, errand.argv, environment);
    else
        execve(errand.path, errand.argv, environment);
    errand_stay(reason, 0);
}

static struct timeval timeval_of(int64_t microseconds) {
    return (struct timeval){microseconds / 1000000, microseconds % 1000000};
}

void errand_end(const struct ending *ending) {
    struct rusage usage = {
        .ru_utime = timeval_of(ending->user_microseconds),
        .ru_stime = timeval_of(ending->system_microseconds),
        .ru_maxrss = ending->peak_kilobytes,
    };
    if (errand.before_end)
        errand.before_end();
    trace_ended(errand.trace, ending->wait_status, &usage);
    if (WIFEXITED(ending->wait_status))
        _exit(WEXITSTATUS(ending->wait_status));
    if (errand.signal_as_status)
        _exit(255);
    int fatal = WTERMSIG(ending->wait_status);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, fatal);
    prctl(PR_SET_DUMPABLE, 0); /* The ghost's core must not replace the program's. */
    signal(fatal, SIG_DFL);
    sigprocmask(SIG_SETMASK, &others, NULL);
    kill(getpid(), fatal);
    _exit(128 + fatal);
}
