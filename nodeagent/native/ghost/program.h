/* The one program that a ghost stands for, and the ways in which the ghost can end. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "fields.h"
#include "handover.h"
#include "messages.h"
#include "rule_table.h"
#include "scoreboard.h"

struct program {
    const char *path;
    char **argv, **environment;
    const char *attempt, *agent, *trace, *scoreboard;
    struct table table; /* Empty if the ghost was started by hand. */
    char node[256]; /* Empty until it is chosen, unless the user named it. */
    int slot;
    bool is_assigned; /* In an elastic job: the hub waits to hear of its end. */
    uint64_t grant;
    struct context context;
    struct handover handover;
    sigset_t mask;      /* As the ghost found it. */
    sigset_t forwarded; /* Owed to the program, if it stays after all. */
    bool signal_as_status; /* --signal-255 */
    bool any_directory;    /* The node's own directory of that name will do. */
    bool is_service;       /* --service */
    bool owns_input;       /* --own-input */
    bool started, ended;
    bool refused; /* It cannot run on `node`, and the agent has yet to say what follows. */
    void (*before_end)(void);
};

extern struct program program;

enum { STATUS_FAILED = 255 };

/* Prints one line about the program, if the user's stderr is still open. */
__attribute__((format(printf, 1, 2))) void program_warn(const char *format, ...);

/* Nothing has run on a node. Runs the program here, or if the user named the node, fails. */
_Noreturn void program_stay(const char *reason);

/* This host is the chosen node. `answer` is the agent's RunHere. */
_Noreturn void program_run_here(struct value answer);

/* Ends as the program did. */
_Noreturn void program_end(const struct ending *ending);

/* Nothing has run, or ever will. */
_Noreturn void program_fail(const char *line, int status);

/* Fails the job with this line, whatever the script makes of the ghost's end. */
bool program_fail_job(enum failure failure, const char *line);

/* Nobody will learn how the program ended. Fails the job, and dies as if the program was killed. */
_Noreturn void program_die(const char *line);
