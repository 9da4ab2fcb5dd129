#include "retry.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "errand.h"

static char NOTE[] = "BPSPOOL_NEEDS_VIEW=1";

static char **next_environment;
static bool under_way;

void retry_prepare(char **environment) {
    size_t count = 0;
    while (environment[count])
        count++;
    under_way = count && strcmp(environment[count - 1], NOTE) == 0;
    if (under_way) {
        environment[count - 1] = NULL;
    } else if ((next_environment = calloc(count + 2, sizeof *environment))) {
        memcpy(next_environment, environment, count * sizeof *environment);
        next_environment[count] = NOTE;
    }
}

bool retry_is_under_way(void) { return under_way; }

void retry_elsewhere(void) {
    if (!errand.view_elsewhere || !next_environment || !sigisemptyset(&errand.forwarded))
        return;
    sigprocmask(SIG_SETMASK, &errand.mask, NULL);
    execve("/proc/self/exe", errand.argv, next_environment);
}
