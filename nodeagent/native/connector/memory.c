/* Finds out whether another host of the job has a file of /dev/shm, for hook/shared_memory.c.

   The master looks at its own, and then asks the node that last claimed the name. A file's mark
   tells whether two hosts have the very same one, as containers on one machine may. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "connector.h"
#include "scoreboard.h"

static const char NO_MARK[] = "-";

static bool mark_of(const char *path, char mark[MARK_SIZE]) {
    struct stat status;
    strcpy(mark, NO_MARK);
    if (lstat(path, &status) < 0 || status.st_uid != geteuid())
        return false;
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

/* In the master's list it stands where a port would, and no port is below 0. */
static int key_of(const char *path) {
    unsigned hash = 0;
    while (*path)
        hash = (hash ^ (unsigned char)*path++) * 16777619;
    return -1 - (int)(hash % INT_MAX);
}

static int answer_with(const char *path, const char *holder) {
    struct memory_answer found = {0};
    char scoreboard[PATH_MAX];
    if (holder) {
        snprintf(found.line, sizeof found.line,
                 "%.300s is on %.64s, and shared memory works on one host only; give all programs "
                 "that use it a `stay` rule, or use `--placement node`",
                 path, holder);
        for (char *at = found.line; *at; at++)
            *at = *at < ' ' || *at > '~' ? '?' : *at;
        snprintf(scoreboard, sizeof scoreboard, "%s/scoreboards/%s", agent, attempt);
        scoreboard_fail_job(scoreboard, FAILURE_OUTPUT, found.line);
    }
    return write(STDOUT_FILENO, &found, sizeof found) < 0;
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

int near_find_memory(const char *path) {
    char asker[MARK_SIZE + HOST_NAME_SIZE] = "", link[PATH_MAX];
    mark_of(path, asker);
    if (role == ROLE_MASTER)
        return far_find_memory(path, asker);
    snprintf(link, sizeof link, "%s/network/node", agent);
    if (readlink(link, stpcpy(strchr(asker, 0), " "), HOST_NAME_SIZE - 1) < 0)
        return 1;
    struct memory_answer found = {0};
    struct far_end far = far_start(MASTER, "far-find-memory", path, asker);
    snprintf(found.line, sizeof found.line, "%s", far_rest(&far));
    far_finish(&far, true);
    return write(STDOUT_FILENO, &found, sizeof found) < 0;
}
