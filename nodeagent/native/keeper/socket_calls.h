/* Gives the job's network to a program that makes its own system calls: a static one, or Go's.

   The kernel stops it at each call that the hook would have wrapped. The keeper hands a copy of the
   socket to `socket_call`, which makes the call under the hook, and passes the result back. A lock
   on a directory or a stand-in goes the same way, and so does a signal for another host. */
#pragma once

#include <sys/types.h>

#include "hook_environment.h"

/* In turn: before the fork, in the child, and when that has made its exec. */
void socket_calls_prepare(const struct hook_environment *hook, const char *path);
void socket_calls_enter(void);
void socket_calls_begin(void);

/* Takes the filter that a descendant has given itself. */
void socket_calls_adopt(int filter);

/* Once in each turn of the event loop. */
void socket_calls_serve(void);

/* For each child of the keeper that has ended. */
void socket_calls_on_end(pid_t pid, int status);
