#include "socket_calls.h"

#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel.h"
#include "connectors.h"
#include "executable.h"
#include "handed.h"
#include "network.h"
#include "socket_filter.h"
#include "stand_in.h"
#include "waiting.h"

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_open 434
#define SYS_pidfd_getfd 438
#endif

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

enum { LEFT_TO_KERNEL = -1 };

static const struct hook_environment *hook;
static bool is_prepared;
static int handover[2];

static struct filter {
    struct filter *next;
    int fd;
    short events;
} *filters;

static struct helper {
    pid_t pid;
    int filter;
    uint64_t call;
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

static pid_t process_of(pid_t thread) {
    char text[256];
    pid_t process = -1;
    snprintf(text, sizeof text, "/proc/%d/status", thread);
    FILE *status = fopen(text, "re");
    while (status && fgets(text, sizeof text, status) && sscanf(text, "Tgid: %d", &process) < 1)
        continue;
    if (status)
        fclose(status);
    return process;
}

static bool shares(pid_t process, const char *entry) {
    char path[64];
    struct stat theirs, ours;
    snprintf(path, sizeof path, "/proc/%d/%s", process, entry);
    if (stat(path, &theirs) < 0)
        return false;
    snprintf(path, sizeof path, "/proc/self/%s", entry);
    return stat(path, &ours) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

/* In a container that the program has made, an address means something else. */
static bool is_contained(pid_t thread) {
    return !shares(thread, "ns/net") || !shares(thread, "ns/mnt") || !shares(thread, "root");
}

static bool read_address(const struct stopped_call *call, struct address *address) {
    struct address read = {.length = (socklen_t)call->data.args[2]};
    struct iovec here = {read.bytes, read.length}, there = {(void *)(uintptr_t)call->data.args[1], read.length};
    return read.length < sizeof read.bytes &&
           process_vm_readv(call->thread, &here, 1, &there, 1, 0) == (ssize_t)read.length &&
           address_copy(address, &read.any, read.length);
}

static bool is_directory(int fd) {
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 && S_ISDIR(status.stx_mode);
}

/* The server of a Unix socket may ask who has called it, so all that can be is left to the program. */
static bool concerns_job(const struct stopped_call *call, int socket, char argument[ADDRESS_HEX_SIZE]) {
    struct address address;
    int family = AF_UNSPEC;
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    snprintf(argument, ADDRESS_HEX_SIZE, "%d", (int)call->data.args[1]);
    if (call->data.nr == SYS_flock)
        return is_directory(socket) || is_stand_in(socket);
    if (call->data.nr == SYS_listen)
        return family == AF_INET || family == AF_INET6;
    if (!read_address(call, &address))
        return false;
    address_to_hex(&address, argument);
    return address.any.sa_family != AF_UNIX ||
           (call->data.nr == SYS_connect && !network_is_hosts_own(hook, address.local.sun_path));
}

/* It keeps the keeper's mask, in which all signals are blocked. */
static _Noreturn void become_helper(const struct stopped_call *call, int socket, int errors, char *argument) {
    static char entries[PATH_MAX + 4 * HOOK_PATH_MAX];
    char path[HOOK_PATH_MAX + 32], *environment[HOOK_ENTRIES + 1] = {NULL}, *text = entries;
    int number = call->data.nr;
    char *verb = number == SYS_connect ? "connect" : number == SYS_bind ? "bind" : number == SYS_listen ? "listen" : "flock";
    hook_environment_add_hook(hook, JUDGED, environment, &text);
    dup2(errors, STDERR_FILENO);
    snprintf(path, sizeof path, "/proc/%d/cwd", call->thread);
    if (dup2(socket, STDIN_FILENO) == STDIN_FILENO && chdir(path) == 0) {
        snprintf(path, sizeof path, "%s/bin/" SOCKET_CALL, hook->agent);
        execve(path, (char *[]){SOCKET_CALL, verb, argument, NULL}, environment);
    }
    _exit(SOCKET_CALL_NOT_MADE);
}

static int copy_descriptor(int process, int number) { return (int)syscall(SYS_pidfd_getfd, process, number, 0); }

/* Returns its pid, or -1. The hook is in a dynamic Go program too, and so may start connectors. */
static pid_t start_helper(const struct stopped_call *call) {
    char argument[ADDRESS_HEX_SIZE];
    bool is_native = (call->data.arch & 0xffff) == __ehdr_start.e_machine;
    if (!is_native || is_connector(call->thread) || is_contained(call->thread))
        return -1;
    int process = (int)syscall(SYS_pidfd_open, process_of(call->thread), 0);
    int socket = copy_descriptor(process, (int)call->data.args[0]);
    pid_t pid = socket >= 0 && concerns_job(call, socket, argument) ? fork() : -1;
    if (pid == 0)
        become_helper(call, socket, copy_descriptor(process, STDERR_FILENO), argument);
    close(socket);
    close(process);
    return pid;
}

static void on_call(int filter) {
    struct stopped_call call;
    if (!socket_filter_receive(filter, &call))
        return;
    pid_t pid = start_helper(&call);
    if (pid < 0)
        return socket_filter_answer(filter, call.id, LEFT_TO_KERNEL);
    helpers = reallocate(helpers, (helper_count + 1) * sizeof *helpers);
    helpers[helper_count++] = (struct helper){pid, filter, call.id};
}

/* No process is left that could wait for an answer. */
static void end_filter(struct filter *filter) {
    for (size_t i = 0; i < helper_count; i++) {
        if (helpers[i].filter == filter->fd) {
            kill(helpers[i].pid, SIGKILL);
            helpers[i].filter = -1;
        }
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
        bool is_made = WIFEXITED(status) && WEXITSTATUS(status) < SOCKET_CALL_NOT_MADE;
        socket_filter_answer(helpers[i].filter, helpers[i].call, is_made ? WEXITSTATUS(status) : LEFT_TO_KERNEL);
        helpers[i] = helpers[--helper_count];
        return;
    }
}
