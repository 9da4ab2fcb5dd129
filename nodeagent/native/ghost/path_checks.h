/* Finds the paths that a program is likely to use, so that the keeper can check that it sees them. */
#pragma once

#include "channel.h"

/* Queues a check for each, or notes an obstacle (control.h). */
void path_checks_send(void);

/* Answers the keeper's MESSAGE_DIGEST. */
void path_checks_send_digest(const struct message *question);

/* Call when the program has ended, so that the script sees what it did on shared storage. */
void path_checks_revalidate(void);
