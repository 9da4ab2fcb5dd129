/* The ghost's part in spreading a brood (lib/brood.h): for the parent, and for each heavy child. */
#pragma once

#include "channel.h"

/* Gives the keeper the rules by which the program's children are judged. */
void onward_send_rules(void);

/* Adds the lines of a MESSAGE_TRACE to this host's trace. */
void onward_keep_trace(const struct message *message);

/* For a child of a moved program. Runs it here at once, unless the hub must be asked. */
void onward_begin(void);
