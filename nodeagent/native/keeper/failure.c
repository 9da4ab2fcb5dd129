#include "failure.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "launch.h"
#include "tree.h"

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

void failure_prepare(void) {
    if (launch.context.may_repeat)
        kills_before = kills_for_memory();
}

void failure_judge(struct ending *ending, uint64_t forwarded) {
    int status = ending->wait_status, fatal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    uint64_t ends = SIGNALS_THAT_END | (fatal ? signal_bit(fatal) : 0);
    bool was_meant = fatal == SIGPIPE || forwarded & ends;
    if (!launch.context.may_repeat || !status || was_meant)
        return;
    bool was_killed = fatal == SIGKILL || status == W_EXITCODE(128 + SIGKILL, 0);
    ending->out_of_memory = was_killed && kills_for_memory() != kills_before;
    ending->failed = ending->out_of_memory || launch.context.awaits_repair;
    if (ending->failed)
        tree_kill(0, NULL);
}
