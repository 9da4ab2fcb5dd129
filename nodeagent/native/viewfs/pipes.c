/* Fails a program that uses a named pipe whose other end is on another host.

   The kernel opens a named pipe without asking a file system, so each host has a pipe of its own
   under the name. All that shows here is the lookup. A thread that has made one is watched for as
   long as it waits in open(), or has the pipe open. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

static const double LOOK_SECONDS = 0.25, START_SECONDS = 2;

/* A pipe that another host has made gets this long to find its partner among this node's programs.
 */
static const double PATIENCE_SECONDS = 10;

/* By then the claim of a node that has finished with a pipe is over (view_server/pipes.c). */
static const double CLAIM_PATIENCE_SECONDS = 4;

struct opener {
    struct opener *next;
    struct node *pipe;
    int pid;
    double since;
    double disputed_since; /* Another node has claimed the pipe since then, or 0. */
    bool is_holder;
    char name[NAME_MAX + 1];
};

static struct opener *openers;
static struct parked *undecided; /* Callers whose pipe is disputed. */
static double next_look;

static struct opener **find(int pid) {
    struct opener **at = &openers;
    while (*at && (*at)->pid != pid)
        at = &(*at)->next;
    return at;
}

static void forget(struct opener *opener) {
    *find(opener->pid) = opener->next;
    node_let_go(opener->pipe);
    free(opener);
}

/* An open for both reading and writing waits for nobody, nor does one that may not block. Only the
   link is read, since a question about the pipe itself would come back to this thread. */
static bool holds_open(struct opener *opener) {
    char path[32], target[PATH_MAX];
    sprintf(path, "/proc/%d/fd", opener->pid);
    DIR *descriptors = opendir(path);
    opener->is_holder = false;
    for (struct dirent *entry; descriptors && !opener->is_holder && (entry = readdir(descriptors));) {
        ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1);
        target[length > 0 ? length : 0] = 0;
        opener->is_holder = *target == '/' && strcmp(strrchr(target, '/') + 1, opener->name) == 0;
    }
    if (descriptors)
        closedir(descriptors);
    return opener->is_holder;
}

void pipes_note_activity(int pid) {
    struct opener *opener = *find(pid);
    if (opener && !opener->is_holder && !holds_open(opener))
        forget(opener);
}

void pipes_note_lookup(int pid, struct node *node, const char *name) {
    struct opener **at = find(pid);
    if (!pid || (*at && (*at)->pipe == node))
        return;
    if (*at) {
        forget(*at);
        at = find(pid);
    }
    next_look = openers ? next_look : seconds_now() + LOOK_SECONDS;
    *at = allocate(sizeof **at);
    **at = (struct opener){.pipe = node, .pid = pid, .since = seconds_now()};
    snprintf((*at)->name, sizeof(*at)->name, "%s", name);
    node->holds++;
}

static bool waits_in_open(int pid) {
    char place[64];
    return read_process_file(pid, "wchan", place, sizeof place) &&
           (strncmp(place, "wait_for_partner", 16) == 0 || strncmp(place, "fifo_open", 9) == 0);
}

static void finish_probe(struct call *call, const struct answer *answer) {
    int pid = (intptr_t)call->context;
    struct opener *opener = *find(pid);
    if (!opener || opener->pipe != call->operation.node || answer->error)
        return;
    bool is_late = !opener->pipe->is_made_here && seconds_now() > opener->since + PATIENCE_SECONDS;
    opener->disputed_since = answer->flags & REPLY_COLLISION ? opener->disputed_since ?: seconds_now() : 0;
    bool is_elsewhere =
        answer->value || (opener->disputed_since && seconds_now() > opener->disputed_since + CLAIM_PATIENCE_SECONDS);
    if (waits_in_open(pid) ? !is_elsewhere && !is_late : !is_elsewhere || !holds_open(opener))
        return;
    failure_add(pid,
                VIEW_FAILS_JOB "the named pipe %.*s does not reach other hosts; name it in the "
                               "program's arguments, or give the program a `stay` rule",
                (int)answer->length, answer->data);
    kill(pid, SIGKILL);
    forget(opener);
}

static void finish_probe_for_caller(struct call *call, const struct answer *answer) {
    finish_probe(call, answer);
    struct opener *opener = *find((intptr_t)call->context);
    if (opener && opener->disputed_since && !answer->error && holds_open(opener))
        park(&undecided, &call->operation);
    else
        reply_error(&call->operation, ENODATA);
}

void pipes_check_caller(const struct operation *operation) {
    struct opener *opener = *find(operation->header.pid);
    if (!opener)
        return reply_error(operation, ENODATA);
    struct operation about_pipe = {.header = operation->header, .node = opener->pipe};
    ask(&about_pipe, NULL, (struct view_request){.type = REQUEST_PROBE_PIPE}, NULL, 0, finish_probe_for_caller)
        ->context = (void *)(intptr_t)opener->pid;
}

void pipes_check(void) {
    double now = openers || undecided ? seconds_now() : 0;
    bool is_due = now && now >= next_look;
    if (is_due)
        resume_all(&undecided, pipes_check_caller);
    for (struct opener *opener = openers, *next; is_due && opener; opener = next) {
        next = opener->next;
        if (waits_in_open(opener->pid) || holds_open(opener))
            ask(&(struct operation){.node = opener->pipe}, NULL,
                (struct view_request){.type = REQUEST_PROBE_PIPE}, NULL, 0, finish_probe)
                ->context = (void *)(intptr_t)opener->pid;
        else if (now > opener->since + START_SECONDS)
            forget(opener);
    }
    next_look = is_due ? now + LOOK_SECONDS : next_look;
    if (openers || undecided)
        wake_by(next_look);
}
