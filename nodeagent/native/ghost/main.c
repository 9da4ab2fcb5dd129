/* The ghost: stands in for a program that runs on a node, under the pid that its parent expects.

   The hook starts it with the program's own arguments. Commands such as bpsh start it by hand:
       ghost --on NODE [--signal-255] [--terminal] [--same-directory] -- PROGRAM ARG...
   The spooler adds --whole-job for `bpspool run`, to learn whether its input is used up. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel.h"
#include "circuit.h"
#include "errand.h"
#include "onward.h"
#include "relay.h"
#include "retry.h"
#include "stream.h"
#include "trace.h"
#include "witnesses.h"

static void take_from_hook(char **argv) {
    errand.path = errand.handover.path;
    errand.argv = argv;
    errand.environment = errand.handover.environment;
    errand.attempt = errand.handover.arming.attempt;
    errand.agent = errand.handover.arming.agent;
    errand.trace = errand.handover.arming.trace;
}

static bool take_word(char ***words, const char *word) {
    bool found = **words && strcmp(**words, word) == 0;
    *words += found;
    return found;
}

static void take_from_user(char **argv) {
    static char trace[PATH_MAX];
    char **words = argv + (*argv != NULL);
    const char *node = take_word(&words, "--on") && *words ? *words++ : "";
    errand.context.by_hand = true;
    errand.signal_as_status = take_word(&words, "--signal-255");
    errand.context.interactive = take_word(&words, "--terminal");
    errand.any_directory = !take_word(&words, "--same-directory");
    errand.whole_job = take_word(&words, "--whole-job");
    if (!*node || !take_word(&words, "--") || !*words) {
        fputs("usage: ghost --on NODE [--signal-255] [--terminal] [--same-directory] "
              "-- PROGRAM [ARG...]\n",
              stderr);
        exit(2);
    }
    snprintf(errand.node, sizeof errand.node, "%s", node);
    errand.path = *words;
    errand.argv = words;
    errand.environment = environ;
    errand.attempt = getenv("BPSPOOL_ATTEMPT");
    errand.agent = getenv("BPSPOOL_AGENT");
    errand.trace = trace;
    if (!errand.attempt || !errand.agent)
        errand_fail("only a job can reach a node; start this under `bpspool run`");
    snprintf(trace, sizeof trace, "%s/traces/%lld", errand.agent, atoll(errand.attempt));
    if (errand.whole_job) {
        trace_input(trace, false);
        return;
    }
    trace_started(trace, &(struct trace_start){.time = trace_now(),
                                               .pid = getpid(),
                                               .parent = getppid(),
                                               .attempt = errand.attempt,
                                               .path = errand.path,
                                               .reason = "its node was named",
                                               .argv = errand.argv});
}

static void read_context(struct context *context) {
    context->ghost = getpid();
    context->leads_group = getpgrp() == getpid();
    umask(context->umask = umask(0));
    for (int signal = 1; signal <= 64; signal++) {
        struct sigaction action;
        if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            context->ignored |= signal_bit(signal);
        if (sigismember(&errand.mask, signal) == 1)
            context->blocked |= signal_bit(signal);
    }
    for (size_t i = 0; i < sizeof context->limits / sizeof *context->limits; i++) {
        struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
        getrlimit(i, &limit);
        context->limits[i].soft = limit.rlim_cur;
        context->limits[i].hard = limit.rlim_max;
    }
}

static void send_strings(int type, char **strings) {
    size_t filled = 0;
    for (; *strings; strings++) {
        size_t size = strlen(*strings) + 1;
        if (filled + size > CHUNK) {
            channel_send(type, 0, 0, channel_scratch, filled);
            channel_send(type, 0, 0, *strings, size);
            filled = 0;
        } else {
            memcpy(channel_scratch + filled, *strings, size);
            filled += size;
        }
    }
    channel_send(type, 0, 0, channel_scratch, filled);
}

/* Queues all that the keeper needs. Returns why the program cannot move, or NULL. */
static const char *describe_program(void) {
    const char *obstacle = witnesses_send();
    if (obstacle || (obstacle = streams_survey()))
        return obstacle;
    read_context(&errand.context);
    channel_send(MESSAGE_PROGRAM, 0, 0, errand.path, strlen(errand.path));
    channel_send(MESSAGE_ORIGIN, 0, 0, errand.agent, strlen(errand.agent));
    onward_send_rules();
    send_strings(MESSAGE_ARGUMENTS, errand.argv);
    send_strings(MESSAGE_ENVIRONMENT, errand.environment);
    channel_send(MESSAGE_START, 0, 0, &errand.context, sizeof errand.context);
    return NULL;
}

int main(int argc, char **argv) {
    (void)argc;
    sigprocmask(SIG_SETMASK, NULL, &errand.mask);
    retry_prepare(environ);
    if (handover_receive(&errand.handover, environ))
        take_from_hook(argv);
    else
        take_from_user(argv);
    if (errand.handover.arming.in_brood)
        onward_begin();
    prctl(PR_SET_NAME, basename(errand.path));
    circuit_open();
    /* The keeper starts up meanwhile. */
    const char *obstacle = describe_program();
    if (obstacle)
        errand_stay(obstacle, STATUS_LOST);
    relay();
}
