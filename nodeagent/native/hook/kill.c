/* Puts in the trace whether a signal goes to a process or to a group, which the kernel does not
 * tell the ghost that gets it. */
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hook.h"
#include "trace.h"

static int kill_traced(pid_t target, int signal) {
    bool catchable = signal > 0 && signal != SIGKILL && signal != SIGSTOP;
    if (hook_arming && catchable) trace_signalled(hook_arming->trace, signal, target);
    return (int)syscall(SYS_kill, target, signal);
}

EXPORTED int kill(pid_t target, int signal) { return kill_traced(target, signal); }

EXPORTED int killpg(pid_t group, int signal) {
    if (group >= 0) return kill_traced(-group, signal);
    errno = EINVAL;
    return -1;
}
