/* A script that stays runs at a lower priority than its user gave it, and its moved programs must
 * not. The ghost takes that difference off again. It shrinks when a niceness meets the kernel's cap. */
#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hook.h"

enum { NICEST = 19 };

static int at_most_nicest(int niceness) { return niceness < NICEST ? niceness : NICEST; }

static int set_priority(int which, id_t who, int niceness) {
    int result = (int)syscall(SYS_setpriority, which, who, niceness);
    bool is_own = which == PRIO_PROCESS && (!who || who == (id_t)getpid());
    if (result == 0 && is_own && active_hook && active_hook->lowered)
        hook_set_lowered(at_most_nicest(niceness) - at_most_nicest(niceness - active_hook->lowered));
    return result;
}

EXPORTED int setpriority(__priority_which_t which, id_t who, int niceness) {
    return set_priority(which, who, niceness);
}

EXPORTED int nice(int increment) {
    int bounded = increment > 2 * NICEST + 2 ? 2 * NICEST + 2 : increment;
    if (set_priority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + bounded) == 0)
        return getpriority(PRIO_PROCESS, 0);
    errno = errno == EACCES ? EPERM : errno;
    return -1;
}
