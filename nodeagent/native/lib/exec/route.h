/* Carries one exec or spawn out: as a ghost, with the hook, or as it was asked for.
 *
 * The caller may be a vfork child, or have a small stack: no malloc, no stdio, no locks. */
#pragma once
#include <sys/types.h>

#include "hook_environment.h"

struct route {
    const struct hook_environment *hook; /* NULL outside a job. */
    const char *path;
    char *const *argv, *const *environment;
    enum {
        ROUTE_JUDGE,
        ROUTE_STAY,        /* It has been judged and traced, and stays. */
        ROUTE_UNLESS_STAY, /* It is running already, and is started again only as a ghost. */
        ROUTE_DEFER,       /* The hook judges it once it is running. */
    } mode;
    /* Starts the ghost, or if that is NULL the program. Returns an errno or 0. NULL for execve. */
    int (*start)(struct route *route, const char *ghost, char *const environment[]);
    bool spawns;
    pid_t child;      /* Set by a `start` that spawns. */
    bool through_env; /* Set for a script whose #! line has `env`. */
};

/* Returns an errno, or 0 if a child was spawned or the running program stays. */
int route_follow(struct route *route);

/* As execvp: searches for route->path, and gives a file with no #! line to /bin/sh. */
int route_search(struct route *route, const char *search_path);
