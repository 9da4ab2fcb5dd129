#include "socket_calls.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel.h"
#include "executable.h"
#include "handed.h"
#include "network.h"
#include "stopped_calls.h"
#include "waiting.h"

static const struct hook_environment *hook;
static bool is_prepared;
static int handover[2];

static struct filter {
    struct filter *next;
    int fd;
    short events;
} *filters;

static struct helper {
    pid_t pid; /* 0 once it has ended, if its call had been interrupted. */
    int filter, status;
    ino_t input;
    struct stopped_call call;
    struct helper_command command;
} *helpers;
static size_t helper_count;

void socket_calls_prepare(const struct hook_environment *programs_hook, const char *path) {
    hook = programs_hook;
    is_prepared = hook && executable_makes_own_calls(path) && network_role(hook->agent, hook->attempt) == ROLE_NODE &&
                  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, handover) == 0;
}

void socket_calls_enter(void) {
    int installed = is_prepared ? socket_filter_install() : -1;
    if (installed >= 0)
        handed_send(handover[1], "", 1, &installed, 1);
}

void socket_calls_adopt(int fd) {
    struct filter *filter = reallocate(NULL, sizeof *filter);
    *filter = (struct filter){filters, fd, 0};
    filters = filter;
}

void socket_calls_begin(void) {
    int installed;
    if (!is_prepared)
        return;
    handed_receive(handover[0], &(char){0}, 1, &installed, 1);
    if (installed >= 0)
        socket_calls_adopt(installed);
    close(handover[0]);
    close(handover[1]);
}

/* It keeps the keeper's mask, in which all signals are blocked. */
static _Noreturn void become_helper(const struct stopped_call *call, struct helper_command *command) {
    static char entries[PATH_MAX + 4 * HOOK_PATH_MAX];
    char path[HOOK_PATH_MAX + 32], *environment[HOOK_ENTRIES + 1] = {NULL}, *text = entries;
    if (call->data.nr == SYS_fcntl)
        hook_environment_add_program(hook, JUDGED, SOCKET_CALL, environment, &text);
    else
        hook_environment_add_hook(hook, JUDGED, environment, &text);
    dup2(command->errors, STDERR_FILENO);
    snprintf(path, sizeof path, "/proc/%d/cwd", call->thread);
    if ((command->input < 0 || dup2(command->input, STDIN_FILENO) == STDIN_FILENO) && chdir(path) == 0) {
        snprintf(path, sizeof path, "%s/bin/" SOCKET_CALL, hook->agent);
        execve(path, (char *[]){SOCKET_CALL, command->verb, command->argument, NULL}, environment);
    }
    _exit(SOCKET_CALL_NOT_MADE);
}

static void answer_for(struct helper *helper) {
    int result = stopped_call_finish(&helper->call, &helper->command, helper->status);
    if (socket_filter_answer(helper->filter, helper->call.id, result) || helper->filter < 0)
        *helper = helpers[--helper_count];
}

static bool is_same_call(const struct helper *one, const struct helper *other) {
    return one->input == other->input && !memcmp(&one->call.data, &other->call.data, sizeof one->call.data) &&
           !strcmp(one->command.argument, other->command.argument);
}

/* A call that starts again after a signal must not be made twice. */
static bool takes_over_earlier(const struct helper *fresh) {
    for (struct helper *helper = helpers; helper < helpers + helper_count; helper++) {
        if (helper->call.thread != fresh->call.thread || !is_same_call(helper, fresh))
            continue;
        helper->call.id = fresh->call.id;
        if (!helper->pid)
            answer_for(helper);
        return true;
    }
    return false;
}

static void on_call(int filter) {
    struct helper helper = {.filter = filter};
    struct statx input = {0};
    if (!socket_filter_receive(filter, &helper.call))
        return;
    int result = stopped_call_judge(hook, &helper.call, &helper.command);
    if (result != NEEDS_HELPER)
        return (void)socket_filter_answer(filter, helper.call.id, result);
    statx(helper.command.input, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &input);
    helper.input = input.stx_ino;
    bool is_new = !takes_over_earlier(&helper);
    if (is_new && (helper.pid = fork()) == 0)
        become_helper(&helper.call, &helper.command);
    close(helper.command.input);
    close(helper.command.errors);
    if (helper.pid < 0)
        socket_filter_answer(filter, helper.call.id, LEFT_TO_KERNEL);
    if (helper.pid > 0) {
        helpers = reallocate(helpers, (helper_count + 1) * sizeof *helpers);
        helpers[helper_count++] = helper;
    }
}

/* No process is left that could wait for an answer. */
static void end_filter(struct filter *filter) {
    for (size_t i = helper_count; i--;) {
        if (helpers[i].filter != filter->fd)
            continue;
        helpers[i].filter = -1;
        if (helpers[i].pid)
            kill(helpers[i].pid, SIGKILL);
        else
            helpers[i] = helpers[--helper_count];
    }
    close(filter->fd);
    free(filter);
}

void socket_calls_serve(void) {
    for (struct filter **at = &filters, *filter; (filter = *at);) {
        if (filter->events && !(filter->events & POLLIN)) {
            *at = filter->next;
            end_filter(filter);
            continue;
        }
        if (filter->events)
            on_call(filter->fd);
        wait_for(filter->fd, POLLIN, &filter->events);
        at = &filter->next;
    }
}

void socket_calls_on_end(pid_t pid, int status) {
    for (size_t i = 0; i < helper_count; i++) {
        if (helpers[i].pid != pid)
            continue;
        helpers[i].pid = 0;
        helpers[i].status = status;
        return answer_for(&helpers[i]);
    }
}
