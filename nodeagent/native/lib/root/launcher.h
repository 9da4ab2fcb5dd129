/* The only code of a warden or a keeper that runs as root. The agent has checked the permit. */
#pragma once

#include "record.h"

/* Claims the record on RECORD_FD, becomes a subreaper, enters the share's
   cgroups and CPUs, and drops to the owner for good. On failure it records the cause and exits.

   The process arrives in a session of its own, in /, with an empty environment, default signal
   dispositions and every signal blocked, so that no request (tree.h) comes too soon. */
void launcher_enter(void);

/* The same in parts, for the warden and the keeper. `role` is "owner" or "user". */
void launcher_begin(void);   /* All but the drop. */
void launcher_confine(void); /* Only cgroups, CPUs and priority. */
void launcher_borrow(const char *role); /* Takes on a user's rights until launcher_become(). */
void launcher_become(const char *role);

/* By how much launcher_confine() has raised the niceness. */
extern int launcher_lowered;

/* In a child, before exec: every signal unblocked and at its default. */
void launcher_reset_signals(void);
