/* Serves PMI-1, by which the ranks of MPICH and its kin find each other.

   A rank writes a line of NAME=VALUE words to the socket that $PMI_FD names, and reads one back.
   The ranks share a table of keys, and a barrier. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "srun.h"

enum { MAX_KEY = 64, MAX_VALUE = 1024, PMI_LINE = 2048 };

struct pair {
    char *key, *value;
};

static void *table;
static int in_barrier;
static bool aborted;

static int compare(const void *a, const void *b) {
    return strcmp(((const struct pair *)a)->key, ((const struct pair *)b)->key);
}

static void put(const char *key, const char *value) {
    struct pair *fresh = calloc(1, sizeof *fresh), **found;
    if (!fresh || !(fresh->key = strdup(key)) || !(found = tsearch(fresh, &table, compare)))
        err(1, "cannot serve MPI");
    if (*found != fresh)
        free(fresh->key), free(fresh);
    free((*found)->value);
    (*found)->value = strdup(value);
}

static const char *get(const char *key) {
    struct pair **found = tfind(&(struct pair){(char *)key, NULL}, &table, compare);
    return found ? (*found)->value : NULL;
}

void pmi_open(void) {
    const char *mapping = setting("mapping");
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        int up[2] = {-1, -1}, down[2] = {-1, -1};
        if (*mapping && (pipe2(up, O_CLOEXEC) < 0 || pipe2(down, O_CLOEXEC) < 0))
            err(1, "error: cannot make pipes for %d tasks; raise `ulimit -Hn`", task_count);
        fcntl(down[1], F_SETFL, O_NONBLOCK); /* A rank that reads no reply must not hold us up. */
        task->requests = up[0], task->their_requests = up[1];
        task->replies = down[1], task->their_replies = down[0];
    }
    if (strlen(mapping) < MAX_VALUE) /* Without it, the ranks compare their hosts' names. */
        put("PMI_process_mapping", mapping);
}

static __attribute__((format(printf, 2, 3))) void reply(struct task *task, const char *form, ...) {
    char line[2 * PMI_LINE];
    va_list values;
    va_start(values, form);
    int length = vsnprintf(line, sizeof line - 1, form, values);
    va_end(values);
    line[length] = '\n';
    aborted |= write(task->replies, line, length + 1) < 0 && errno != EPIPE;
}

/* The line's words have been parted by NULs. */
static const char *word(const char *line, const char *end, const char *name) {
    for (size_t length = strlen(name); line < end; line += strlen(line) + 1)
        if (!strncmp(line, name, length) && line[length] == '=')
            return line + length + 1;
    return "";
}

static void enter_barrier(struct task *task) {
    in_barrier += !task->in_barrier;
    task->in_barrier = true;
    if (in_barrier < task_count)
        return;
    in_barrier = 0;
    for (struct task *each = tasks; each < tasks + task_count; each++) {
        each->in_barrier = false;
        reply(each, "cmd=barrier_out");
    }
}

static void answer(struct task *task, char *line, char *end) {
    for (char *at = line; at <= end; at++)
        *at = *at == ' ' || at == end ? 0 : *at;
    const char *verb = word(line, end, "cmd"), *key = word(line, end, "key");
    if (!strcmp(verb, "init")) {
        task->in_mpi = true;
        int refused = strcmp(word(line, end, "pmi_version"), "1") ? -1 : 0;
        reply(task, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=%d", refused);
    } else if (!strcmp(verb, "get_maxes")) {
        reply(task, "cmd=maxes kvsname_max=256 keylen_max=%d vallen_max=%d", MAX_KEY, MAX_VALUE);
    } else if (!strcmp(verb, "get_appnum")) {
        reply(task, "cmd=appnum appnum=0");
    } else if (!strcmp(verb, "get_universe_size")) {
        reply(task, "cmd=universe_size size=%d", task_count);
    } else if (!strcmp(verb, "get_my_kvsname")) {
        reply(task, "cmd=my_kvsname kvsname=kvs_%.40s", setting("id"));
    } else if (!strcmp(verb, "put")) {
        put(key, word(line, end, "value"));
        reply(task, "cmd=put_result rc=0 msg=success");
    } else if (!strcmp(verb, "get") && get(key)) {
        reply(task, "cmd=get_result rc=0 msg=success value=%s", get(key));
    } else if (!strcmp(verb, "get")) {
        reply(task, "cmd=get_result rc=-1 msg=key_not_found value=unknown");
    } else if (!strcmp(verb, "barrier_in")) {
        enter_barrier(task);
    } else if (!strcmp(verb, "finalize")) {
        task->in_mpi = false;
        reply(task, "cmd=finalize_ack");
    } else if (strcmp(verb, "abort")) { /* After an abort the rank exits, with its own status. */
        if (!aborted)
            warnx("error: MPI asks for more than srun serves, such as a spawn; use mpirun");
        aborted = true;
    }
}

void pmi_serve(struct task *task) {
    if (!task->request && !(task->request = malloc(PMI_LINE)))
        err(1, "cannot serve MPI");
    char *line = task->request;
    size_t room = PMI_LINE - task->request_length;
    ssize_t got = read(task->requests, line + task->request_length, room);
    if (got <= 0) {
        close(task->requests);
        task->requests = -1;
        return;
    }
    task->request_length += got;
    for (char *end; (end = memchr(line, '\n', task->request_length));) {
        answer(task, line, end);
        memmove(line, end + 1, task->request_length -= end + 1 - line);
    }
}

bool pmi_is_stuck(void) {
    for (struct task *task = tasks; task < tasks + task_count; task++)
        if (task->ended && (task->in_mpi || in_barrier))
            return true;
    return aborted;
}
