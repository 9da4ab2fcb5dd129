#include "brood.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "route.h"

bool brood_arm(struct arming *arming, const char *agent, const char *attempt, const char *table,
               pid_t keeper) {
    char entry[4 * ARMING_PATH_MAX];
    snprintf(entry, sizeof entry, "BPSPOOL_HOOK=1:2:%0*d:%d:0:%s:%s:%s/bin/hook.so:%s",
             ARMING_ELDER_DIGITS, 0, keeper, attempt, table, agent, agent);
    return !strpbrk(agent, " :$") && arming_read(arming, (char *[]){entry, NULL}) &&
           access(arming->brood, W_OK) == 0 && access(arming->hook, R_OK) == 0;
}

void brood_exec(struct arming *arming, const char *path, char *const argv[],
                char *const environment[]) {
    struct route route = {.arming = arming, .path = path, .argv = argv,
                          .environment = environment, .mode = ROUTE_STAY};
    arming_set_elder(arming, getpid());
    errno = route_follow(&route);
}
