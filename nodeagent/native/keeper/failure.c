#include "failure.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"
#include "order.h"
#include "tree.h"

enum { VERDICT_SECONDS = 5 };

static unsigned long kills_before;

/* The kernel tells nobody whom it has killed for want of memory, only how many. */
static unsigned long kills_for_memory(void) {
    unsigned long count = 0;
    FILE *counters = fopen("/proc/vmstat", "re");
    for (char line[128]; counters && fgets(line, sizeof line, counters);)
        if (sscanf(line, "oom_kill %lu", &count) == 1)
            break;
    if (counters)
        fclose(counters);
    return count;
}

/* If it has passed the job's limit, the agent ends the job, and the script must not go on first. */
static void await_verdict(void) {
    sigset_t request;
    sigemptyset(&request);
    sigaddset(&request, TREE_KILL);
    if (sigtimedwait(&request, NULL, &(struct timespec){VERDICT_SECONDS, 0}) == TREE_KILL) {
        tree_finish();
        _exit(0);
    }
}

void failure_prepare(void) {
    if (launch.context.may_repeat || order_number("memory_is_limited"))
        kills_before = kills_for_memory();
}

void failure_judge(struct ending *ending, uint64_t forwarded) {
    int status = ending->wait_status, fatal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    uint64_t ends = SIGNALS_THAT_END | (fatal ? signal_bit(fatal) : 0);
    bool was_meant = fatal == SIGPIPE || forwarded & ends;
    bool is_limited = order_number("memory_is_limited");
    if (!(launch.context.may_repeat || is_limited) || !status || was_meant)
        return;
    bool was_killed = fatal == SIGKILL || status == W_EXITCODE(128 + SIGKILL, 0);
    bool lacked_memory = was_killed && kills_for_memory() != kills_before;
    if (lacked_memory && is_limited)
        await_verdict();
    if (!launch.context.may_repeat)
        return;
    ending->out_of_memory = lacked_memory;
    ending->failed = ending->out_of_memory || launch.context.awaits_repair;
    if (ending->failed)
        tree_kill(0, NULL);
}
