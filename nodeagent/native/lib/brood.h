/* A moved program's brood is all that it starts. The hook follows it there, so that it can spread. */
#pragma once
#include <sys/types.h>

#include "arming.h"

/* Fills `arming` for a program that is about to start on this host. `keeper` is 0 for one that
 * runs in place. False if the job has no other node, or the hook cannot be loaded from here. */
bool brood_arm(struct arming *arming, const char *agent, const char *attempt, const char *table,
               pid_t keeper);

/* A program lends its slot to one heavy child at a time, which then needs no word from the hub.
 * Returns whether the caller has become that child. This and the next are safe in a vfork child. */
bool brood_inherit(const struct arming *arming);
#define BROOD_HEIR "it has its parent's slot"

/* Notes that the caller is about to become a heavy child. Until one does, a brood has no trace. */
void brood_trace(const struct arming *arming, const char *path, char *const argv[],
                 const char *reason);

/* Becomes a heavy program that runs on this host, with the hook. Safe in a vfork child. Returns
 * only on failure, with errno set. */
void brood_exec(struct arming *arming, const char *path, char *const argv[],
                char *const environment[]);
