/* Tells the ghost of a program that may be run again whether its end is a reason for that. */
#pragma once

#include "messages.h"

/* Call just before the program starts. */
void failure_prepare(void);

/* Sets `failed` and `out_of_memory`, and ends what a failed program has left behind. `forwarded` has
   the signals that came from the ghost. */
void failure_judge(struct ending *ending, uint64_t forwarded);
