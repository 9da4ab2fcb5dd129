/* Decides whether a program stays or moves, and whether the hook can follow it. */
#pragma once
#include "hook_environment.h"
#include "executable.h"

struct decision {
    bool moves;
    bool is_script;     /* It moves only because it is the job's script, which must. */
    bool is_elastic;    /* Its job is, so only the hub may lend it its parent's slot. */
    bool makes_own_calls;
    bool hooked;        /* Whether it gets the hook if it stays. */
    enum judged judged; /* What that hook is told about this decision. */
    const char *path;   /* A name for it that holds in another process. */
    char reason[256];
    struct executable file, interpreter;
};

/* Returns 0, or the errno that the exec is expected to give. Then the decision is to stay, since
 * the kernel has the last word. */
int decision_make(struct decision *decision, const struct hook_environment *hook, const char *path,
                  char *const argv[], char *const environment[]);
