/* The warden runs one step of an attempt, and outlives the agent that started it. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

#include "record.h"

/* The client that waits for an attached step, and what the step inherits from it. */
struct client {
    pid_t pid; /* 0 for a batch step. */
    sigset_t blocked;
    bool ignores_children;
};

/* attach.c: waits for the agent to hand over the step's record, and returns its descriptor. */
int attach(const char *agent_directory, const char *attempt, pid_t client);

/* start.c */
void start_open_outputs_early(void);
pid_t start_program(const struct client *client);
void start_collect_fault(void); /* Once the program has been reaped. */

/* scratch.c */
bool scratch_make(const char *path);
bool scratch_remove(const char *path);
