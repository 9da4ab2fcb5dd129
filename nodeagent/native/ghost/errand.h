/* The one program that a ghost stands for, and the ways in which the ghost can end. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "conversation.h"
#include "handover.h"

struct errand {
    const char *path;
    char **argv, **environment;
    const char *attempt, *agent, *trace;
    char node[256]; /* Empty until it is chosen, unless the user named it. */
    int slot;
    struct context context;
    struct handover handover;
    sigset_t mask;      /* As the ghost found it. */
    sigset_t forwarded; /* Owed to the program, if it stays after all. */
    bool signal_as_status; /* --signal-255 */
    bool any_directory;    /* The node's own directory of that name will do. */
    bool whole_job;        /* --whole-job */
    bool view_elsewhere;   /* The chosen node has no view, and another of the grant has. */
    bool ended;
    void (*before_end)(void);
};

extern struct errand errand;

enum { STATUS_LOST = 255 };

/* Prints one line about the program, if the user's stderr is still open. */
__attribute__((format(printf, 1, 2))) void errand_complain(const char *format, ...);

/* Nothing has run on the node. Runs the program here, or if the user named the node, fails. */
_Noreturn void errand_stay(const char *reason, int status);

/* This host is the chosen node. `cpus` and `variables` are as in the agent's packet. */
_Noreturn void errand_run_in_place(const char *cpus, const char *variables, const char *end);

/* Ends as the program did. */
_Noreturn void errand_end(const struct ending *ending);

/* Ends with STATUS_LOST and this line. */
_Noreturn void errand_fail(const char *line);
