/* Finds out whether a pipe runs from this ghost to one other ghost, and no third process has it.

   Then nobody else can ever read or write it, and their keepers may leave this host out. Only a
   busy pipe is worth the search. Any doubt counts as "no". */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procfs.h"
#include "stream.h"

enum { PROCESSES_MAX = 2048, ROUNDS_MAX = 5, FIRST_SEARCH = 32 << 10 };

struct pid_list {
    pid_t pids[PROCESSES_MAX];
    size_t count;
};

struct search {
    char pipe[32];
    pid_t reader;
};

static bool add_children(struct pid_list *list, pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, atoi(entry->d_name));
        FILE *children = entry->d_name[0] == '.' ? NULL : fopen(path, "re");
        while (children && list->count < PROCESSES_MAX &&
               fscanf(children, "%d", &list->pids[list->count]) == 1)
            list->count++;
        if (children)
            fclose(children);
    }
    if (threads)
        closedir(threads);
    return list->count < PROCESSES_MAX;
}

static bool is_on(const struct pid_list *list, pid_t pid) {
    for (size_t i = 0; i < list->count; i++)
        if (list->pids[i] == pid)
            return true;
    return false;
}

static bool list_descendants(struct pid_list *list, pid_t top) {
    list->count = 0;
    bool complete = add_children(list, top);
    for (size_t i = 0; complete && i < list->count; i++)
        complete = add_children(list, list->pids[i]);
    return complete && is_on(list, getpid());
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
static pid_t sole_reader(struct search *search, struct pid_list lists[2]) {
    pid_t top = getpid(), parent;
    while ((parent = parent_within_job(top)) > 0)
        top = parent;
    lists[1].count = 0;
    for (int round = 0; parent == 0 && round < ROUNDS_MAX; round++) {
        struct pid_list *list = &lists[round % 2], *last = &lists[!(round % 2)];
        bool known = true;
        if (!list_descendants(list, top))
            return 0;
        for (size_t i = 0; i < list->count; i++) {
            if (!each_descriptor(list->pids[i], note_holder, search))
                return 0;
            known &= is_on(last, list->pids[i]);
        }
        if (!search->reader || !is_ghost(search->reader))
            return 0;
        if (known)
            return search->reader;
    }
    return 0;
}

void local_pipe_consider(struct stream *stream) {
    if (stream->descriptor.kind != STREAM_OUTPUT || stream->flushing ||
        stream->sink.written < 2 * stream->searched + FIRST_SEARCH)
        return;
    stream->searched = stream->sink.written;
    struct search search = {0};
    if (readlink(proc_fd_path(*stream->numbers), search.pipe, sizeof search.pipe - 1) < 0 ||
        strncmp(search.pipe, "pipe:", 5) != 0)
        return;
    struct pid_list *lists = reallocate(NULL, 2 * sizeof *lists);
    pid_t reader = sole_reader(&search, lists);
    free(lists);
    if (reader)
        channel_tell(MESSAGE_SOLE_READER, stream->index, reader);
}
