#include "description.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "children.h"
#include "control.h"
#include "path_checks.h"
#include "program.h"
#include "replay.h"
#include "stream.h"

static void read_context(struct context *context) {
    context->ghost = getpid();
    context->leads_group = getpgrp() == getpid();
    context->scheduling = scheduling_read();
    context->scheduling.nice -= program.handover.hook.lowered;
    umask(context->umask = umask(0));
    for (int signal = 1; signal <= 64; signal++) {
        struct sigaction action;
        if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            context->ignored |= signal_bit(signal);
        if (sigismember(&program.mask, signal) == 1)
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

void description_send(void) {
    path_checks_send();
    if (!obstacle_found() && !program.context.ghost)
        descriptors_find();
    if (obstacle_found())
        return;
    if (!program.context.ghost && program.context.may_repeat)
        replay_begin();
    if (!program.context.ghost)
        read_context(&program.context);
    descriptors_send();
    channel_send(MESSAGE_PROGRAM, 0, 0, program.path, strlen(program.path));
    channel_send(MESSAGE_ORIGIN, 0, 0, program.agent, strlen(program.agent));
    children_send_rules();
    send_strings(MESSAGE_ARGUMENTS, program.argv);
    send_strings(MESSAGE_ENVIRONMENT, program.environment);
    channel_send(MESSAGE_START, 0, 0, &program.context, sizeof program.context);
}
