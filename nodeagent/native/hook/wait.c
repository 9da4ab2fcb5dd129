/* The wait family, which puts each child's status and usage in the trace. Shells call these in
 * signal handlers. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent_call.h"
#include "hook.h"
#include "scoreboard.h"
#include "trace.h"

/* A raw call that is a cancellation point, as libc's are. dlsym is not safe in a handler. */
static long wait_call(long number, long first, long second, long third, long fourth, long fifth) {
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    long result = syscall(number, first, second, third, fourth, fifth);
    pthread_setcanceltype(type, NULL);
    return result;
}

/* Returns what was used on nodes, by the child's program or below the child. */
static struct rusage on_reaped(pid_t pid, int status, const struct rusage *usage) {
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) agent_await_killed(active_hook);
    trace_reaped(active_hook->trace, pid, status, usage);
    struct rusage more = scoreboard_inherit_usage(active_hook->scoreboard, pid);
    usage_remember(&more);
    return more;
}

static pid_t wait_traced(pid_t which, int *status, int options, struct rusage *usage) {
    int own_status;
    struct rusage own_usage;
    if (!status) status = &own_status;
    if (!usage) usage = &own_usage;
    pid_t pid = (pid_t)wait_call(SYS_wait4, which, (long)status, options, (long)usage, 0);
    if (pid <= 0 || !active_hook || !(WIFEXITED(*status) || WIFSIGNALED(*status))) return pid;
    struct rusage more = on_reaped(pid, *status, usage);
    usage_add(usage, &more);
    return pid;
}

EXPORTED pid_t wait(int *status) { return wait_traced(-1, status, 0, NULL); }

EXPORTED pid_t waitpid(pid_t which, int *status, int options) {
    return wait_traced(which, status, options, NULL);
}

EXPORTED pid_t wait3(int *status, int options, struct rusage *usage) {
    return wait_traced(-1, status, options, usage);
}

EXPORTED pid_t wait4(pid_t which, int *status, int options, struct rusage *usage) {
    return wait_traced(which, status, options, usage);
}

EXPORTED int waitid(idtype_t type, id_t which, siginfo_t *info, int options) {
    siginfo_t own_info;
    struct rusage usage;
    if (!info) info = &own_info;
    int result = (int)wait_call(SYS_waitid, type, which, (long)info, options, (long)&usage);
    if (result < 0 || !active_hook || options & WNOWAIT) return result;
    if (info->si_code == CLD_EXITED)
        on_reaped(info->si_pid, W_EXITCODE(info->si_status, 0), &usage);
    else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
        on_reaped(info->si_pid, W_EXITCODE(0, info->si_status), &usage);
    return result;
}
