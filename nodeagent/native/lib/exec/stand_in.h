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
    STAND_IN_APPENDED = S_IWGRP, /* Of a pipe: it stands for an appended file. */
    STAND_IN_REWRITTEN = S_IXUSR, /* Of a replica: its length does not tell all that has changed. */
};

/* None of these changes errno. */

/* Gives its type, mode, inode, size and time of modification. */
bool stand_in_describe(int fd, struct statx *status);
bool is_stand_in(int fd);

/* Of a replica: a number that changes with each write, or 0 if the next write might not change it. */
uint64_t stand_in_version(const struct statx *status);

/* Takes, tests or releases a lock on this host. For a stand-in it also has the ghost do so, on the
 * real file. Returns 0 or an errno. */
int stand_in_lock(const struct hook_environment *hook, int fd, struct keeper_call *call);
