#include "onward.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "brood.h"
#include "errand.h"
#include "executable.h"
#include "table.h"
#include "ties.h"
#include "trace.h"

void onward_send_rules(void) {
    const struct arming *arming = &errand.handover.arming;
    struct table table;
    if (errand.context.by_hand || arming->slots == 1 || !table_open(&table, arming->table))
        return;
    const char *name = base_name(arming->table);
    channel_send(MESSAGE_RULES, 0, 0, errand.attempt, strlen(errand.attempt) + 1);
    channel_send(MESSAGE_RULES, 0, 0, name, strlen(name) + 1);
    channel_send(MESSAGE_RULES, 0, 0, table.text, table.size);
    table_close(&table);
}

void onward_keep_trace(const struct message *message) {
    const char *line = message->data, *end = line + message->length;
    for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1)
        trace_relayed(errand.handover.arming.trace, errand.node, line, next - line);
}

void onward_begin(void) {
    char resolved[PATH_MAX];
    const char *path = realpath(errand.path, resolved) ? resolved : errand.path;
    brood_trace(&errand.handover.arming, path, errand.argv, "its parent's node had no free slot");
    const char *tie = ties_in_plain_sight();
    if (tie || brood_inherit(&errand.handover.arming))
        errand_stay(tie ? tie : BROOD_HEIR, STATUS_LOST);
}
