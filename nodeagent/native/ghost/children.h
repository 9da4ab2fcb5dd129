/* The ghost's part in letting a moved program's children move on (lib/exec/descendants.h). */
#pragma once

#include "channel.h"

/* Gives the keeper the rules by which the program's children are judged. */
void children_send_rules(void);

/* Adds the lines of a MESSAGE_TRACE to this host's trace. */
void children_keep_trace(const struct message *message);

/* For a child of a moved program. Runs it here at once, unless the hub must be asked. */
void children_begin(void);
