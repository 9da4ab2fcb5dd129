/* Puts on the scoreboard whether a signal goes to a process or to a group, which the kernel does not
 * tell the ghost that gets it. Takes a signal to the job's other hosts, if it is meant for them. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent_call.h"
#include "ancestry.h"
#include "ask_connector.h"
#include "output.h"
#include "scoreboard.h"

/* Beforehand, since the signal may end the caller. */
static void tell_keeper(int signal) {
    int saved = errno, note = getpgrp() << HOOK_SIGNAL_BITS | signal;
    sigqueue(active_hook->keeper, HOOK_GROUP_SIGNAL, (union sigval){.sival_int = note});
    errno = saved;
}

/* A process outside the job may have the pid that one of the job has on another host. */
static bool is_a_strangers(pid_t pid) {
    int former = errno;
    pid_t group = getpgid(pid);
    bool is_outside = group >= 0 && group != getpgrp() && pid != getpgrp() && hook_role() != ROLE_ALONE &&
                      !is_relative(pid) && !has_jobs_pids();
    errno = former;
    return is_outside;
}

static int kill_noted(pid_t target, int signal) {
    bool catchable = signal > 0 && signal != SIGKILL && signal != SIGSTOP;
    if (active_hook && catchable)
        scoreboard_note_signal(active_hook->scoreboard, target ? target : -getpgrp(), signal);
    bool is_valid = active_hook && signal >= 0 && signal < NSIG;
    if (is_valid && signal) output_flush_logs(active_hook);
    if (is_valid && signal && active_hook->keeper && (!target || target == -getpgrp()))
        tell_keeper(signal);
    if (is_valid && target && target != -1 && is_a_strangers(abs(target)) && agent_signal(active_hook, target, signal))
        return 0;
    int result = (int)syscall(SYS_kill, target, signal);
    if (result == 0 || errno != ESRCH || !is_valid || target == -1) return result;
    return agent_signal(active_hook, target, signal) ? 0 : -1;
}

EXPORTED int kill(pid_t target, int signal) { return kill_noted(target, signal); }

EXPORTED int killpg(pid_t group, int signal) {
    if (group >= 0) return kill_noted(-group, signal);
    errno = EINVAL;
    return -1;
}
