/* The ghost: stands in for a program that runs on a node, under the pid that its parent expects.

   The hook starts it with the program's own arguments. Commands such as bpsh start it by hand:
       ghost --on NODE [--signal-255] [--terminal] [--same-directory] -- PROGRAM ARG...
   A view's server and a connector have --service: they are not traced, and their loss does not
   by itself fail the job. The server also has --own-input: nobody else will read its pipe, and its
   client takes a tunnel's rings on descriptor 3 (lib/view/transport.h).

   It finds facts and reports them to its agent (control.c), which decides. Then it carries the
   program's streams, signals and end (relay.c). */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "children.h"
#include "control.h"
#include "description.h"
#include "program.h"
#include "relay.h"
#include "retry.h"
#include "trace.h"

static void take_from_hook(char **argv) {
    program.path = program.handover.path;
    program.argv = argv;
    program.environment = program.handover.environment;
    program.attempt = program.handover.hook.attempt;
    program.agent = program.handover.hook.agent;
    program.trace = program.handover.hook.trace;
    program.scoreboard = program.handover.hook.scoreboard;
    table_open(&program.table, program.handover.hook.table);
}

static bool take_word(char ***words, const char *word) {
    bool found = **words && strcmp(**words, word) == 0;
    *words += found;
    return found;
}

static void take_from_user(char **argv) {
    static char trace[PATH_MAX], scoreboard[PATH_MAX];
    char **words = argv + (*argv != NULL);
    const char *node = take_word(&words, "--on") && *words ? *words++ : "";
    program.context.by_hand = true;
    program.signal_as_status = take_word(&words, "--signal-255");
    program.context.interactive = take_word(&words, "--terminal");
    program.any_directory = !take_word(&words, "--same-directory");
    program.is_service = take_word(&words, "--service");
    program.owns_input = take_word(&words, "--own-input");
    if (!*node || !take_word(&words, "--") || !*words) {
        fputs("usage: ghost --on NODE [--signal-255] [--terminal] [--same-directory] "
              "-- PROGRAM [ARG...]\n",
              stderr);
        exit(2);
    }
    snprintf(program.node, sizeof program.node, "%s", node);
    program.path = *words;
    program.argv = words;
    program.environment = environ;
    program.attempt = getenv("BPSPOOL_ATTEMPT");
    program.agent = getenv("BPSPOOL_AGENT");
    program.trace = trace;
    program.scoreboard = scoreboard;
    if (!program.attempt || !program.agent)
        program_fail("only a job can reach a node; start this under `bpspool run`", STATUS_FAILED);
    if (!program.is_service)
        snprintf(trace, sizeof trace, "%s/traces/%lld", program.agent, atoll(program.attempt));
    snprintf(scoreboard, sizeof scoreboard, "%s/scoreboards/%s", program.agent, program.attempt);
    trace_started(trace, &(struct trace_start){.time = trace_now(),
                                               .pid = getpid(),
                                               .parent = getppid(),
                                               .attempt = program.attempt,
                                               .path = program.path,
                                               .reason = "its node was named",
                                               .argv = program.argv});
}

int main(int argc, char **argv) {
    (void)argc;
    sigprocmask(SIG_SETMASK, NULL, &program.mask);
    if (handover_receive(&program.handover, environ))
        take_from_hook(argv);
    else
        take_from_user(argv);
    if (program.handover.hook.judged == JUDGED_TO_STAY) {
        handover_stay(&program.handover, argv, NULL);
        program_warn("%s", strerror(errno));
        return 127;
    }
    if (program.handover.hook.is_descendant)
        children_begin();
    prctl(PR_SET_NAME, basename(program.path));
    scoreboard_note_measurement(program.scoreboard, NULL);
    retry_prepare();
    control_ask();
    description_send(); /* The keeper starts up meanwhile. */
    relay();
}
