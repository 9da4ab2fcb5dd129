/* Another run of a program that was lost or has failed, under the same ghost.

   The ghost leaves its agent as usual, comes back under a new name, and reports the failure. The
   agent decides (nodeagent/moving/retrying.py). For a new run the ghost asks as for a new program. */
#pragma once

#include <stdbool.h>

#include "fields.h"
#include "messages.h"

/* Reads from the rules whether there can be such a run, into the program's context. */
void retry_prepare(void);

/* Adds to an Ask. */
void retry_write_wishes(struct writer *ask);

/* The run is over, and nothing of it can still write. */
void retry_on_failure(const struct ending *ending);

/* Whether the agent has yet to say what follows. Then this is the message for it. */
bool retry_is_undecided(void);
void retry_write_failure(struct writer *failed);

/* Takes RunLost, Hold, RunAgain or PassOn, and returns false for any other answer. */
bool retry_obey(struct value answer);

/* Whether no run is under way, after one that has failed. */
bool retry_is_between_runs(void);

/* True once after each RunAgain: the program is to be described to a new keeper. */
bool retry_begins(void);

/* Call before the program runs here after all. Does not return if that would change a result. */
void retry_check_staying(const char *reason);
