#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descendants.h"
#include "calls.h"
#include "children.h"
#include "pid_namespace.h"
#include "share.h"
#include "socket_calls.h"
#include "stream.h"

struct launch launch;

static struct part {
    char *bytes;
    size_t length;
} parts[MESSAGE_ORIGIN + 1];

static int refusal_status = 255;
static struct hook_environment *hook;
static char *warning; /* For the program's stderr. */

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

static char **build_environment(const char *path) {
    char **environment = split(&parts[MESSAGE_ENVIRONMENT]);
    const struct part *origin = &parts[MESSAGE_ORIGIN];
    if (origin->length && strcmp(origin->bytes, launch.agent) != 0)
        for (char **entry = environment; *entry; entry++)
            *entry = rehome(*entry, origin);
    struct share share = {environment, hook, path, launch.context.by_hand, NULL};
    share_apply(&share, launch.variables);
    if (share.warning && asprintf(&warning, "bpspool: %s: %s\n", path, share.warning) < 0)
        warning = NULL;
    for (char *at = warning; at && at[1]; at++)
        *at = (unsigned char)*at < ' ' ? '?' : *at;
    return share.environment;
}

/* The next three run in the child, of which libc knows nothing: no malloc, no stdio. */
static bool place_descriptors(void) {
    int above = 0;
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        for (size_t i = 0; i < stream->count; i++)
            above = stream->numbers[i] >= above ? stream->numbers[i] + 1 : above;
    int copies[stream_count + 1];
    for (size_t i = 0; i < stream_count; i++)
        copies[i] = fcntl(streams[i].theirs, F_DUPFD_CLOEXEC, above);
    for (size_t i = 0; i < stream_count; i++)
        for (size_t j = 0; j < streams[i].count; j++)
            if (dup2(copies[i], streams[i].numbers[j]) < 0)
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
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* Without its keeper it counts as lost. */
    setpgid(0, launch.group);
    terminal_enter();
    socket_calls_enter();
    if (!place_descriptors() || !scheduling_apply(&launch.context.scheduling))
        return;
    if (warning && fcntl(STDERR_FILENO, F_GETFD) == 0)
        (void)!write(STDERR_FILENO, warning, strlen(warning));
    enter_context(&launch.context);
    if (launch.context.by_hand)
        execvp(path, argv);
    else if (hook)
        descendants_exec(hook, path, argv, environ);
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
    volatile int *error = mmap(NULL, sizeof *error, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = error == MAP_FAILED ? -1 : pid_namespace_fork(launch.context.ghost);
    if (pid == 0) {
        become_program(path, argv);
        *error = errno;
        _exit(127);
    }
    if (pid < 0)
        return errno;
    launch.pid = *error ? 0 : pid;
    return *error;
}

void launch_start(void) {
    const char *path = parts[MESSAGE_PROGRAM].bytes ? parts[MESSAGE_PROGRAM].bytes : "";
    hook = children_prepare(parts[MESSAGE_RULES].bytes, parts[MESSAGE_RULES].length);
    calls_prepare(hook);
    environ = build_environment(path); /* execvp searches the PATH that it finds there. */
    bool leads = launch.context.leads_group || launch.context.interactive;
    launch.group = leads ? 0 : found_group();
    socket_calls_prepare(launch.context.by_hand ? NULL : hook, path);
    int error = spawn(path, split(&parts[MESSAGE_ARGUMENTS]));
    socket_calls_begin();
    if (launch.group)
        waitpid(launch.group, NULL, 0);
    if (error) {
        refusal_status = error == ENOENT ? 127 : 126;
        return launch_refuse("%s cannot run it: %s", launch.node, strerror(error));
    }
    launch.group = launch.group ? launch.group : launch.pid;
    channel_tell(MESSAGE_STARTED, 0, 0);
}
