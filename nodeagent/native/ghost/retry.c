#include "retry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control.h"
#include "needs.h"
#include "program.h"
#include "replay.h"
#include "waiting.h"

static uint64_t retries, retried, least_memory;
static char avoided[sizeof program.node];
static bool is_repeated, is_undecided, is_held, begins;
static struct ending failure;
static char *loss;

void retry_prepare(void) {
    if (!program.table.size || needs_is_launcher())
        return;
    retries = strtoull(needs_find_rule(TABLE_RETRY) ?: "0", NULL, 10);
    /* Its parent would fail with it, and be held a second time. */
    program.context.awaits_repair =
        !program.handover.hook.is_descendant && needs_find_rule(TABLE_AWAITS_REPAIR);
    program.context.may_repeat = retries || program.context.awaits_repair;
}

void retry_write_wishes(struct writer *ask) {
    if (!program.context.may_repeat)
        return;
    write_flag(ask, "may_repeat", retried < retries || program.context.awaits_repair);
    write_flag(ask, "needs_keeper", is_repeated || program.context.awaits_repair);
    write_text(ask, "avoided", avoided);
    write_number(ask, "least_memory", least_memory);
}

/* A signal that was to end the program now ends the ghost (relay.c). The others are spent. */
static void report(void) {
    for (int signal = 1; signal <= 64; signal++)
        if (!(SIGNALS_THAT_END & signal_bit(signal)))
            sigdelset(&program.forwarded, signal);
    is_undecided = true;
    is_held = false;
    replay_hold();
    channel_reset();
    control_begin_again(0);
}

void retry_on_failure(const struct ending *ending) {
    failure = *ending;
    report();
}

static void on_loss(const char *line) {
    if (program.ended) /* Only its descendants were lost. */
        program_die(line);
    failure = (struct ending){0};
    loss = strdup(line);
    report();
}

bool retry_is_undecided(void) { return is_undecided; }

bool retry_is_between_runs(void) { return is_undecided || (is_repeated && !program.node[0]); }

void retry_write_failure(struct writer *failed) {
    write_number(failed, "wait_status", failure.wait_status);
    write_bytes(failed, "loss", loss ?: "");
    if (failure.out_of_memory)
        write_number(failed, "killed_at_memory", failure.peak_kilobytes * 1024 ?: 1);
    write_number(failed, "retries", retries);
    write_number(failed, "retried", retried);
    write_flag(failed, "awaits_repair", program.context.awaits_repair);
    write_text(failed, "obstacle", replay_obstacle(false));
    write_text(failed, "obstacle_after_repair", replay_obstacle(true));
}

static void run_again(struct value answer) {
    bool repair = value_number(field(answer, "repaired"));
    uint64_t memory = value_unsigned(field(answer, "least_memory"));
    retried += !repair;
    least_memory = memory > least_memory ? memory : least_memory;
    strcpy(avoided, repair && !loss ? "" : program.node);
    free(loss);
    loss = NULL;
    replay_rewind(repair);
    program.node[0] = 0;
    program.started = program.ended = false;
    is_repeated = begins = true;
    control_begin_again(value_number(field(answer, "pause")));
}

bool retry_obey(struct value answer) {
    struct value type = field(answer, "type");
    bool holds = value_is(type, "Hold"), is_lost = value_is(type, "RunLost");
    if (!holds && !is_lost && !value_is(type, "RunAgain") && !value_is(type, "PassOn"))
        return false;
    char *line = value_text(field(answer, "line"));
    wait_at_most(0);
    if (is_lost) {
        on_loss(line ?: "it was lost");
        free(line);
        return true;
    }
    if (line && *line && !(holds && is_held)) /* A restarted agent says Hold again. */
        program_warn("%s", line);
    free(line);
    is_held = is_undecided = holds;
    if (value_is(type, "RunAgain"))
        run_again(answer);
    return true;
}

bool retry_begins(void) {
    bool result = begins;
    begins = false;
    return result;
}

void retry_check_staying(const char *reason) {
    char line[1024];
    snprintf(line, sizeof line, "it cannot be run again on a node, since %.900s", reason);
    if (replay_is_owed())
        program_die(line);
}
