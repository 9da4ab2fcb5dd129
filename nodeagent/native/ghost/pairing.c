/* Finds out whether a pipe runs from this ghost to one other ghost, and no third process has it.

   Then nobody else can ever read or write it, and their keepers may leave this host out. Only a
   busy pipe is worth the search. Any doubt counts as "no". */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kin.h"
#include "stream.h"

enum { PROCESSES_MAX = 2048, ROUNDS_MAX = 5, FIRST_SEARCH = 32 << 10 };

struct roll {
    pid_t pids[PROCESSES_MAX];
    size_t count;
};

struct search {
    char pipe[32];
    pid_t reader;
};

static bool add_children(struct roll *roll, pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, atoi(entry->d_name));
        FILE *children = entry->d_name[0] == '.' ? NULL : fopen(path, "re");
        while (children && roll->count < PROCESSES_MAX &&
               fscanf(children, "%d", &roll->pids[roll->count]) == 1)
            roll->count++;
        if (children)
            fclose(children);
    }
    if (threads)
        closedir(threads);
    return roll->count < PROCESSES_MAX;
}

static bool is_on(const struct roll *roll, pid_t pid) {
    for (size_t i = 0; i < roll->count; i++)
        if (roll->pids[i] == pid)
            return true;
    return false;
}

static bool call_roll(struct roll *roll, pid_t top) {
    roll->count = 0;
    bool complete = add_children(roll, top);
    for (size_t i = 0; complete && i < roll->count; i++)
        complete = add_children(roll, roll->pids[i]);
    return complete && is_on(roll, getpid());
}

/* The link in /proc has the descriptor's access as its mode. */
static bool note_holder(pid_t pid, int fd, const char *target, void *context) {
    struct search *search = context;
    if (strcmp(target, search->pipe) != 0)
        return true;
    char path[64];
    struct stat link;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
    if (lstat(path, &link) < 0)
        return false;
    if (pid == getpid())
        return !(link.st_mode & S_IRUSR);
    bool first = !search->reader || search->reader == pid;
    search->reader = pid;
    return first && !(link.st_mode & S_IWUSR);
}

static bool is_ghost(pid_t pid) {
    char path[64];
    struct stat ours, theirs;
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return stat(path, &theirs) == 0 && stat("/proc/self/exe", &ours) == 0 &&
           ours.st_ino == theirs.st_ino && ours.st_dev == theirs.st_dev;
}

/* A process gets the pipe by being born to a holder, so the search ends with a round in which
   there is no new one. */
static pid_t sole_reader(struct search *search, struct roll rolls[2]) {
    pid_t top = getpid(), parent;
    while ((parent = parent_within_job(top)) > 0)
        top = parent;
    rolls[1].count = 0;
    for (int round = 0; parent == 0 && round < ROUNDS_MAX; round++) {
        struct roll *roll = &rolls[round % 2], *last = &rolls[!(round % 2)];
        bool known = true;
        if (!call_roll(roll, top))
            return 0;
        for (size_t i = 0; i < roll->count; i++) {
            if (!each_descriptor(roll->pids[i], note_holder, search))
                return 0;
            known &= is_on(last, roll->pids[i]);
        }
        if (!search->reader || !is_ghost(search->reader))
            return 0;
        if (known)
            return search->reader;
    }
    return 0;
}

void pairing_consider(struct stream *stream) {
    if (stream->descriptor.kind != STREAM_OUTPUT || stream->flushing ||
        stream->sink.written < 2 * stream->searched + FIRST_SEARCH)
        return;
    stream->searched = stream->sink.written;
    struct search search = {0};
    if (readlink(proc_fd_path(*stream->numbers), search.pipe, sizeof search.pipe - 1) < 0 ||
        strncmp(search.pipe, "pipe:", 5) != 0)
        return;
    struct roll *rolls = reallocate(NULL, 2 * sizeof *rolls);
    pid_t reader = sole_reader(&search, rolls);
    free(rolls);
    if (reader)
        channel_tell(MESSAGE_PAIRED, stream->index, reader);
}
