#include "handover.h"

#include <errno.h>
#include <stdlib.h>

#include "route.h"
#include "trace.h"

int handover_exec(const char *program, char *const argv[], char *const environment[]) {
    struct arming arming;
    struct route route = {.path = program, .argv = argv, .environment = environment};
    if (arming_read(&arming, environment)) route.arming = &arming;
    errno = route_search(&route, environment_value(environment, "PATH"));
    return -1;
}

static bool disarm(struct arming *arming, char **environment) {
    if (!arming_read(arming, environment)) return false;
    static char *strings; /* The environment points into them from now on. */
    char *text = strings = malloc(arming_space(environment));
    if (strings) arming_remove(arming, environment, &text);
    return strings;
}

void handover_conceal(char **environment) {
    struct arming arming;
    disarm(&arming, environment);
}

bool handover_receive(struct handover *handover, char **environment) {
    handover->path = arming_program(environment);
    handover->environment = environment;
    return disarm(&handover->arming, environment) && handover->path;
}

int handover_stay(const struct handover *handover, char *const argv[], const char *reason) {
    struct route route = {.arming = &handover->arming, .path = handover->path, .argv = argv,
                          .environment = handover->environment, .mode = ROUTE_STAY};
    trace_stayed(handover->arming.trace, reason);
    errno = route_follow(&route);
    return -1;
}
