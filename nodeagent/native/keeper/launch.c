#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "brood.h"
#include "offspring.h"
#include "share.h"
#include "stream.h"

struct launch launch;

static struct part {
    char *bytes;
    size_t length;
} parts[MESSAGE_ORIGIN + 1];

static int refusal_status = 255;
static struct arming *arming;

void launch_add(const struct message *message) {
    struct part *part = &parts[message->type];
    part->bytes = reallocate(part->bytes, part->length + message->length + 1);
    memcpy(part->bytes + part->length, message->data, message->length);
    part->length += message->length;
    part->bytes[part->length] = 0;
}

void launch_refuse(const char *format, ...) {
    char reason[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (!launch.refused)
        channel_send(MESSAGE_REFUSED, 0, refusal_status, reason, strlen(reason));
    launch.refused = true;
}

static char **split(const struct part *part) {
    size_t count = 0;
    for (size_t at = 0; at < part->length; at += strlen(part->bytes + at) + 1)
        count++;
    char **strings = reallocate(NULL, (count + 1) * sizeof *strings), **next = strings;
    for (size_t at = 0; at < part->length; at += strlen(part->bytes + at) + 1)
        *next++ = part->bytes + at;
    *next = NULL;
    return strings;
}

/* Paths into the origin's agent directory become paths into ours, so that qsub works here. */
static char *rehome(char *entry, const struct part *origin) {
    size_t own = strlen(launch.agent);
    for (char *at = entry; (at = strstr(at, origin->bytes));) {
        const char *rest = at + origin->length;
        if (at == entry || !strchr("=:", at[-1]) || !strchr("/:", *rest)) {
            at++;
            continue;
        }
        size_t before = at - entry;
        char *copy = reallocate(NULL, before + own + strlen(rest) + 1);
        strcpy(mempcpy(mempcpy(copy, entry, before), launch.agent, own), rest);
        entry = copy;
        at = copy + before + own;
    }
    return entry;
}

static char **build_environment(void) {
    char **environment = split(&parts[MESSAGE_ENVIRONMENT]);
    const struct part *origin = &parts[MESSAGE_ORIGIN];
    if (origin->length && strcmp(origin->bytes, launch.agent) != 0)
        for (char **entry = environment; *entry; entry++)
            *entry = rehome(*entry, origin);
    for (char **variable = launch.variables; *variable; variable++)
        environment = share_apply(environment, *variable);
    return environment;
}

/* The next three run in a vfork child: no malloc, no stdio. */
static bool place_descriptors(void) {
    int above = 0;
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        for (size_t i = 0; i < stream->count; i++)
            above = stream->numbers[i] >= above ? stream->numbers[i] + 1 : above;
    int aside[stream_count + 1];
    for (size_t i = 0; i < stream_count; i++)
        aside[i] = fcntl(streams[i].theirs, F_DUPFD_CLOEXEC, above);
    for (size_t i = 0; i < stream_count; i++)
        for (size_t j = 0; j < streams[i].count; j++)
            if (dup2(aside[i], streams[i].numbers[j]) < 0)
                return false;
    return true;
}

static void enter_context(const struct context *context) {
    umask(context->umask);
    for (size_t i = 0; i < sizeof context->limits / sizeof *context->limits; i++) {
        struct rlimit limit;
        getrlimit(i, &limit);
        if (context->limits[i].hard < limit.rlim_max)
            limit.rlim_max = context->limits[i].hard;
        uint64_t soft = context->limits[i].soft;
        limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
        setrlimit(i, &limit);
    }
    sigset_t blocked;
    sigemptyset(&blocked);
    for (int number = 1; number <= 64; number++) {
        if (context->ignored & signal_bit(number))
            signal(number, SIG_IGN);
        if (context->blocked & signal_bit(number))
            sigaddset(&blocked, number);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

static void become_program(const char *path, char **argv) {
    setpgid(0, launch.group);
    terminal_enter();
    if (!place_descriptors())
        return;
    enter_context(&launch.context);
    if (launch.context.by_hand)
        execvp(path, argv);
    else if (arming)
        brood_exec(arming, path, argv, environ);
    else
        execv(path, argv);
}

/* A group's leader cannot call setsid(), so the program leads its group only if its ghost does.
   Otherwise this child founds the group, which lasts at least until the child is reaped. */
static pid_t found_group(void) {
    pid_t founder = vfork();
    if (founder == 0) {
        setpgid(0, 0);
        _exit(0);
    }
    return founder > 0 ? founder : 0;
}

static int spawn(const char *path, char **argv) {
    static volatile int error;
    pid_t pid = vfork();
    if (pid == 0) {
        become_program(path, argv);
        error = errno;
        _exit(127);
    }
    if (pid < 0)
        return errno;
    launch.pid = error ? 0 : pid;
    return error;
}

void launch_start(void) {
    const char *path = parts[MESSAGE_PROGRAM].bytes ? parts[MESSAGE_PROGRAM].bytes : "";
    environ = build_environment(); /* execvp searches the PATH that it finds there. */
    arming = offspring_prepare(parts[MESSAGE_RULES].bytes, parts[MESSAGE_RULES].length);
    bool leads = launch.context.leads_group || launch.context.interactive;
    launch.group = leads ? 0 : found_group();
    int error = spawn(path, split(&parts[MESSAGE_ARGUMENTS]));
    if (launch.group)
        waitpid(launch.group, NULL, 0);
    if (error) {
        refusal_status = error == ENOENT ? 127 : 126;
        return launch_refuse("%s cannot run it: %s", launch.node, strerror(error));
    }
    launch.group = launch.group ? launch.group : launch.pid;
    channel_tell(MESSAGE_STARTED, 0, 0);
}
