#include "scheduling.h"

#include <sched.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { IO_PRIORITY_OF_PROCESS = 1 };
static const unsigned long ONLY_ASK = 0xffffffff;

static int io_priority(void) { return syscall(SYS_ioprio_get, IO_PRIORITY_OF_PROCESS, 0); }

struct scheduling scheduling_read(void) {
    return (struct scheduling){.nice = getpriority(PRIO_PROCESS, 0),
                               .policy = sched_getscheduler(0),
                               .io_priority = io_priority(),
                               .personality = personality(ONLY_ASK)};
}

bool scheduling_apply(const struct scheduling *wanted) {
    /* A keeper that is root's must not undo the priority that its node gives to jobs. */
    if (wanted->nice > getpriority(PRIO_PROCESS, 0))
        setpriority(PRIO_PROCESS, 0, wanted->nice);
    if (wanted->policy == SCHED_BATCH || wanted->policy == SCHED_IDLE)
        sched_setscheduler(0, wanted->policy, &(struct sched_param){0});
    if (wanted->io_priority > 0 && wanted->io_priority != io_priority())
        syscall(SYS_ioprio_set, IO_PRIORITY_OF_PROCESS, 0, wanted->io_priority);
    return wanted->personality <= 0 || personality(wanted->personality) != -1;
}
