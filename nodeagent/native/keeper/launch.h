/* The program as the ghost describes it, and its start. */
#pragma once

#include <sys/types.h>

#include "channel.h"
#include "messages.h"

struct launch {
    const char *node, *agent; /* This host's name, and its agent's directory. */
    char **shared;            /* Trees that are declared to be the same on every host. */
    char **system_trees, **package_trees; /* As in nodeagent/moving/heuristics.py. */
    char **variables;         /* The share's. */
    struct context context;
    bool refused;
    pid_t pid, group; /* 0 until it has started. */
};

extern struct launch launch;

/* Takes one part of the path, the arguments, the environment, the rules or the origin. */
void launch_add(const struct message *message);

/* Tells the ghost why the program cannot run here. Only the first reason counts. */
__attribute__((format(printf, 1, 2))) void launch_refuse(const char *format, ...);

/* Starts the program with the streams' descriptors, or refuses. */
void launch_start(void);
