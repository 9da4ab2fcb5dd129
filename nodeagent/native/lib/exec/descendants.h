/* The hook follows all that a moved program starts, so that its heavy children can move on. */
#pragma once
#include <sys/types.h>

#include "hook_environment.h"

/* Fills `hook` for a program that is about to start on this host. `keeper` is 0 for one that
 * runs in place. Its children stay with it unless `spreads`. False if the attempt has no folder
 * here, or the hook cannot be loaded from here. */
bool descendants_prepare(struct hook_environment *hook, const char *agent, const char *attempt, const char *table,
               pid_t keeper, bool spreads);

/* A program lends its slot to one heavy child at a time, which then needs no word from the hub.
 * Returns whether the caller has become that child. This and the next are safe in a vfork child. */
bool descendants_borrow_slot(const struct hook_environment *hook);
#define BORROWED_SLOT "it has its parent's slot"

/* Notes that the caller is about to become a heavy child. The first to do so makes the trace. */
void descendants_trace(const struct hook_environment *hook, const char *path, char *const argv[],
                 const char *reason);

/* Becomes a heavy program that runs on this host, with the hook. Safe in a vfork child. Returns
 * only on failure, with errno set. */
void descendants_exec(struct hook_environment *hook, const char *path, char *const argv[],
                char *const environment[]);
