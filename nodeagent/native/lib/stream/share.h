/* Gives a program the cores and the GPUs of its share on this host. */
#pragma once

#include <stdbool.h>

#include "hook_environment.h"

struct share {
    char **environment;
    struct hook_environment *hook; /* The program's, or NULL. */
    const char *path;
    bool by_hand;
    char *warning; /* Set to a line for the program's stderr, if the user's choice was overruled. */
};

/* `variables` are the agent's: OMP_NUM_THREADS and CUDA_VISIBLE_DEVICES. */
void share_apply(struct share *share, char **variables);
