/* How the warden, the ghost and the client meet the hook. */
#pragma once
#include <stdbool.h>

#include "hook_environment.h"

/* For the warden: execvpe, but the search is on the PATH of `environment`, and if that holds the
 * entry from process/rule_table.py, the program is judged, traced, and hooked or replaced by a ghost.
 * A file with no #! line runs under /bin/sh. Returns only on failure: -1, with errno set. */
int handover_exec(const char *program, char *const argv[], char *const environment[]);

/* For the client and `ghost --on`: takes the hook's entries out of the environment, in place.
 * They are there only if a static program started the caller. */
void handover_conceal(char **environment);

struct handover {
    const char *path;     /* As given to exec: it may be relative, and may be a script. */
    char **environment;   /* The user's own. */
    struct hook_environment hook; /* Has attempt, agent (the directory) and trace (the file). */
};

/* For the ghost: true if the hook started it in place of a program, whose argv it then has.
 * Either way `environment` is left as the user's own. */
bool handover_receive(struct handover *handover, char **environment);

/* Runs the program here after all, with the hook, and puts any reason in the trace. The caller
 * first restores signals, limits and descriptors. Returns only on failure: -1, with errno set. */
int handover_stay(const struct handover *handover, char *const argv[], const char *reason);
