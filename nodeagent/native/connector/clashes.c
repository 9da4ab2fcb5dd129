/* Finds out whether two hosts of the job use one name for what each has its own of.

   For shared memory (hook/shared_memory.c) the master looks at its own, and then asks the node that
   last claimed the name. A mark tells whether two hosts have the very same thing, as containers on
   one machine may. For a file that is named by a pid (hook/pid_files.c) the first claim counts.
   For a file on a node with no view (hook/unshared_files.c) the master looks at its own. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "connector.h"
#include "scoreboard.h"

static const char NO_MARK[] = "-";

static bool owner_has_key(const char *name) {
    union {
        struct ipc_perm rights; /* Each of the others starts with these. */
        struct shmid_ds memory;
        struct semid_ds semaphores;
        struct msqid_ds queue;
    } about;
    const char *digits = strstr(name, "0x");
    key_t key = digits ? (key_t)strtoul(digits, NULL, 16) : IPC_PRIVATE;
    int result = key == IPC_PRIVATE     ? -1
                 : strstr(name, " shm ") ? shmctl(shmget(key, 0, 0), IPC_STAT, &about.memory)
                 : strstr(name, " sem ") ? semctl(semget(key, 0, 0), 0, IPC_STAT, &about.semaphores)
                                         : msgctl(msgget(key, 0), IPC_STAT, &about.queue);
    return result == 0 && about.rights.uid == geteuid();
}

static bool mark_of(const char *path, char mark[MARK_SIZE]) {
    struct stat status = {0};
    strcpy(mark, NO_MARK);
    if (*path == '/' ? lstat(path, &status) < 0 || status.st_uid != geteuid() : !owner_has_key(path))
        return false;
    if (*path != '/')
        stat("/proc/self/ns/ipc", &status);
    mark_file(&status, mark);
    return true;
}

static bool has_another(const char *path, const char *askers_mark) {
    char mark[MARK_SIZE];
    return mark_of(path, mark) && strcmp(mark, askers_mark) != 0;
}

int far_has_memory(const char *path, const char *mark) {
    return answer(has_another(path, mark) ? 0 : NO_ANSWER);
}

/* In the master's list it stands where a port would, and no port is below 0. hosts.c takes -1. */
static int key_of(const char *path) {
    unsigned hash = 0;
    while (*path)
        hash = (hash ^ (unsigned char)*path++) * 16777619;
    return -2 - (int)(hash % INT_MAX);
}

static int report(struct clash *found) {
    char scoreboard[PATH_MAX];
    for (char *at = found->line; *at; at++)
        *at = *at < ' ' || *at > '~' ? '?' : *at;
    snprintf(scoreboard, sizeof scoreboard, "%s/scoreboards/%s", agent, attempt);
    if (*found->line)
        scoreboard_fail_job(scoreboard, FAILURE_OUTPUT, found->line);
    return write(STDOUT_FILENO, found, sizeof *found) < 0;
}

static int answer_with(const char *path, const char *holder) {
    struct clash found = {0};
    if (holder)
        snprintf(found.line, sizeof found.line,
                 "%.300s is on %.64s, and shared memory works on one host only; give all programs "
                 "that use it a `stay` rule, or use `--placement node`",
                 path, holder);
    return report(&found);
}

/* `asker` is "MARK NODE", with no node for the master. One who has a mark claims the name. */
int far_find_memory(const char *path, const char *asker) {
    char mark[MARK_SIZE], node[HOST_NAME_SIZE] = "";
    if (sscanf(asker, "%95s %255[^\n]", mark, node) < 1)
        return 1;
    if (*node && has_another(path, mark))
        return answer_with(path, "the master");
    struct subject subject = {.hex = path, .directory = mark};
    bool claims = strcmp(mark, NO_MARK) != 0;
    return answer_with(path, hosts_find_holder(key_of(path), "far-has-memory", &subject, node, claims));
}

/* The subject is "HASH PATH". */
int far_claim_file(const char *subject, const char *node) {
    struct clash found = {0};
    char hash[17] = "";
    int path_at = 0;
    sscanf(subject, "%16s %n", hash, &path_at);
    const char *first = hosts_claim_for_good(hash, node);
    if (strcmp(first, node) != 0)
        snprintf(found.line, sizeof found.line,
                 "%.200s is named by a pid that both %.64s and %.64s have given out, since they can "
                 "make no pid namespace; name it with mktemp, or see `bpspool doctor`",
                 subject + path_at, first, node);
    return report(&found);
}

/* `asker` is "MARK SIZE NODE". The size is -1 if the node's file cannot stand for the master's. */
int far_find_file(const char *path, const char *asker) {
    char theirs[MARK_SIZE], ours[MARK_SIZE], node[HOST_NAME_SIZE];
    struct clash found = {0};
    struct stat status;
    long long size;
    if (sscanf(asker, "%95s %lld %255[^\n]", theirs, &size, node) == 3 && stat(path, &status) == 0 &&
        !S_ISDIR(status.st_mode) && status.st_size != size && (mark_file(&status, ours), strcmp(ours, theirs)))
        snprintf(found.line, sizeof found.line,
                 "%.64s cannot see the script's %.250s, since it has no view; name the path in the "
                 "program's arguments, use `--stay`, or see `bpspool doctor`",
                 node, path);
    return report(&found);
}

/* This node's name is added to `asker`, which has room for it. */
static int ask_master(const char *verb, const char *subject, char *asker) {
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s/network/node", agent);
    if (readlink(link, strchr(asker, 0), HOST_NAME_SIZE - 1) < 0)
        return 1;
    struct clash found = {0};
    struct far_end far = far_start(MASTER, verb, subject, asker);
    snprintf(found.line, sizeof found.line, "%s", far_rest(&far));
    far_finish(&far, true);
    return write(STDOUT_FILENO, &found, sizeof found) < 0;
}

int near_find_memory(const char *path) {
    char asker[MARK_SIZE + HOST_NAME_SIZE] = "";
    mark_of(path, asker);
    if (role == ROLE_MASTER)
        return far_find_memory(path, asker);
    return ask_master("far-find-memory", path, strcat(asker, " "));
}

/* The subject is "r" or "w", and the path. */
int near_find_file(const char *subject) {
    char mark[MARK_SIZE], asker[MARK_SIZE + 32 + HOST_NAME_SIZE];
    struct stat status;
    bool exists = stat(subject + 1, &status) == 0;
    if (exists)
        mark_file(&status, mark);
    sprintf(asker, "%s %lld ", exists ? mark : NO_MARK, exists && *subject == 'r' ? (long long)status.st_size : -1);
    return ask_master("far-find-file", subject + 1, asker);
}

int near_claim_file(const char *subject) { return ask_master("far-claim-file", subject, (char[HOST_NAME_SIZE]){0}); }
