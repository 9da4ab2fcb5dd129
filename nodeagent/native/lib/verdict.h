/* Decides whether a program stays or moves, and whether the hook can follow it. */
#pragma once
#include "arming.h"
#include "executable.h"

struct verdict {
    bool moves;
    bool hooked;        /* If it stays, it gets the hook... */
    enum judged judged; /* ...and this. */
    const char *path;   /* A name for it that holds in another process. */
    char reason[256];
    struct executable file, interpreter;
};

/* Returns 0, or the errno that the exec is expected to give. Then the verdict is to stay, since
 * the kernel has the last word. */
int verdict_reach(struct verdict *verdict, const struct arming *arming, const char *path,
                  char *const argv[], char *const environment[]);
