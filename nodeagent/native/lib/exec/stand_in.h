/* A stand-in is a replica or a pipe that a moved program has in place of something on its ghost's
 * host. Its mode marks it, so that the hook can tell which descriptors concern the keeper. */
#pragma once
#include <stdbool.h>
#include <sys/stat.h>

#include "hook_environment.h"
#include "keeper_call.h"

enum {
    STAND_IN_MODE = S_ISVTX | S_IRUSR | S_IWUSR,
    STAND_IN_BUSY = S_IXUSR, /* Of a pipe: the keeper has read what the ghost may have yet to write. */
};

/* None of these changes errno. */

bool is_stand_in(int fd);

/* Waits until the ghost has written all that has gone into the standard output and error here. If
 * nothing is under way, that costs four system calls. */
void stand_in_flush(const struct hook_environment *hook);

/* Takes, tests or releases a lock on this host. For a stand-in it also has the ghost do so, on the
 * real file. Returns 0 or an errno. */
int stand_in_lock(const struct hook_environment *hook, int fd, struct keeper_call *call);
