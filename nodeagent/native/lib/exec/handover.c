#include "handover.h"

#include <errno.h>
#include <stdlib.h>

#include "route.h"
#include "trace.h"

int handover_exec(const char *program, char *const argv[], char *const environment[]) {
    struct hook_environment hook;
    struct route route = {.path = program, .argv = argv, .environment = environment};
    if (hook_environment_read(&hook, environment)) route.hook = &hook;
    errno = route_search(&route, environment_value(environment, "PATH"));
    return -1;
}

static bool take_out_hook(struct hook_environment *hook, char **environment) {
    if (!hook_environment_read(hook, environment)) return false;
    static char *strings; /* The environment points into them from now on. */
    char *text = strings = malloc(hook_environment_space(environment));
    if (strings) hook_environment_remove(hook, environment, &text);
    return strings;
}

void handover_conceal(char **environment) {
    struct hook_environment hook;
    take_out_hook(&hook, environment);
}

bool handover_receive(struct handover *handover, char **environment) {
    handover->path = hook_environment_program(environment);
    handover->environment = environment;
    return take_out_hook(&handover->hook, environment) && handover->path;
}

int handover_stay(const struct handover *handover, char *const argv[], const char *reason) {
    struct route route = {.hook = &handover->hook, .path = handover->path, .argv = argv,
                          .environment = handover->environment, .mode = ROUTE_STAY};
    if (reason) trace_stayed(handover->hook.trace, reason);
    errno = route_follow(&route);
    return -1;
}
