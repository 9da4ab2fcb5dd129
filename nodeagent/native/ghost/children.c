#include "children.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "descendants.h"
#include "program.h"
#include "executable.h"
#include "local_dependencies.h"
#include "needs.h"
#include "trace.h"

void children_send_rules(void) {
    const struct hook_environment *hook = &program.handover.hook;
    if (!program.table.size)
        return;
    const char *name = base_name(hook->table);
    channel_send(MESSAGE_RULES, 0, 0, program.attempt, strlen(program.attempt) + 1);
    channel_send(MESSAGE_RULES, 0, 0, name, strlen(name) + 1);
    channel_send(MESSAGE_RULES, 0, 0, program.table.text, program.table.size);
}

void children_keep_trace(const struct message *message) {
    const char *line = message->data, *end = line + message->length;
    for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1)
        trace_relayed(program.handover.hook.trace, program.node, line, next - line);
}

void children_begin(void) {
    char resolved[PATH_MAX];
    const char *path = realpath(program.path, resolved) ? resolved : program.path;
    descendants_trace(&program.handover.hook, path, program.argv, "its parent's node had no free slot");
    const char *reason = local_dependency_in_command();
    if (reason || (!job_is_elastic() && descendants_borrow_slot(&program.handover.hook)))
        program_stay(reason ? reason : BORROWED_SLOT);
}
