/* The warden runs one step of an attempt, and outlives the agent that started it. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>
#include <time.h>

#include "hook_environment.h"
#include "record.h"

enum { REFUSED = 125 };

/* The client that waits for an attached step, and what the step inherits from it. */
struct client {
    pid_t pid; /* 0 for a batch step. */
    sigset_t blocked;
    bool ignores_children;
};

/* main.c */
bool is_interrupt(int number);
_Noreturn void exit_as(int wait_status);

/* attach.c: waits for the agent to hand over the step's record, and returns its descriptor. */
int attach(const char *agent_directory, const char *attempt, pid_t client, int *bell);

/* disks.c: fills record.full_disk. `hook` is NULL for a step that has none. */
void disks_name_full(const struct client *client, const struct hook_environment *hook);

/* proxy.c */
void proxy_fork(void); /* Returns in the child, which takes the proxy for its client. */
bool proxy_exists(void);
bool proxy_dismiss(int wait_status); /* False if the user has interrupted the script. */

/* leftovers.c: writes a line for each descendant into record.detail. */
void leftovers_name(void);

/* start.c */
int start_open_output(const char *path, const char *name, int extra_flags);
void start_open_outputs_early(void);
pid_t start_program(const struct client *client);
struct timespec start_tmp_changed(void);
void start_collect_fault(void); /* Once the program has been reaped. */

/* Where "stdout" or "stderr" waits for its folder; NULL if the order has no such delivery. */
const char *delivery_spool(const char *stream);
bool delivery_finish(void); /* False if an output could not be delivered. */

/* spare.c */
void spare_begin(char *attempt); /* `ps` shows this argument, so each later step overwrites it. */
bool spare_is_wanted(void);
/* Tells the agent that the record is final. Returns with the next step's order loaded, and with the
   scratch directory moved to its place. After false, the agent has that directory removed. */
bool spare_await_step(bool has_scratch);

/* scratch.c. The child that makes it notes in `tmp_changed` when its tmp/ last changed. */
bool scratch_make(const char *path, struct timespec *tmp_changed);
bool scratch_is_untouched(const char *path); /* It has only the order's files and an unused tmp/. */
void scratch_inherit(const char *earlier);   /* Renames or else removes an earlier step's. */
bool scratch_remove(const char *path);
bool scratch_has_results(const char *path); /* Whether its tmp/, the job's TMPDIR, is not empty. */
void scratch_trim(const char *path);        /* Removes all but tmp/. */
