#include "tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "order.h"
#include "record.h"

enum { KILL_SECONDS = 2, EAGER_ROUNDS = 20, STOP_ROUNDS = 50 };

struct pids {
    pid_t *items;
    size_t count, room;
};

static int lease_fd = -1;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void append(struct pids *pids, pid_t pid) {
    if (pids->count == pids->room) {
        pid_t *larger = realloc(pids->items, (pids->room * 2 + 64) * sizeof pid);
        if (!larger)
            return;
        pids->items = larger;
        pids->room = pids->room * 2 + 64;
    }
    pids->items[pids->count++] = pid;
}

static pid_t parent_of(pid_t pid) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length < 0 ? 0 : length] = 0;
    char *name_end = strrchr(text, ')');
    return name_end ? atoi(name_end + 4) : 0;
}

/* For kernels built without /proc/PID/task/TID/children. */
static void scan_for_children(pid_t parent, struct pids *pids) {
    DIR *all = opendir("/proc");
    if (!all)
        return;
    for (struct dirent *entry; (entry = readdir(all));) {
        pid_t pid = atoi(entry->d_name);
        if (pid > 0 && parent_of(pid) == parent)
            append(pids, pid);
    }
    closedir(all);
}

static void list_children(pid_t parent, struct pids *pids) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", parent);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    for (struct dirent *entry; (entry = readdir(threads));) {
        if (entry->d_name[0] == '.')
            continue;
        snprintf(path, sizeof path, "/proc/%d/task/%d/children", parent, atoi(entry->d_name));
        FILE *children = fopen(path, "re");
        if (!children)
            continue;
        for (pid_t pid; fscanf(children, "%d", &pid) == 1;)
            append(pids, pid);
        fclose(children);
    }
    closedir(threads);
}

/* Parents are signalled before their children are listed, so that a killed one adds no more.
   Returns a sum that changes when the set of processes does. */
static unsigned long signal_descendants(int signal, pid_t group, bool list_first) {
    void (*list)(pid_t, struct pids *) =
        access("/proc/thread-self/children", F_OK) == 0 ? list_children : scan_for_children;
    struct pids pids = {0};
    unsigned long sum = 0;
    list(getpid(), &pids);
    for (size_t listed = 0, signalled = 0; signalled < pids.count;) {
        while (list_first && listed < pids.count)
            list(pids.items[listed++], &pids);
        for (; signalled < pids.count; signalled++) {
            pid_t pid = pids.items[signalled];
            if (!group || getpgid(pid) == group)
                kill(pid, signal);
            sum += pid;
        }
        while (listed < signalled)
            list(pids.items[listed++], &pids);
    }
    free(pids.items);
    return sum;
}

void tree_adopt_orphans(void) {
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        record_fail("become", "a subreaper");
    const char *lease = order_text("lease");
    if (lease)
        lease_fd = open(lease, O_RDONLY | O_CLOEXEC);
}

void tree_signal(int signal, pid_t group) {
    /* A signal that may end a parent would hide its children from the walk, and a handler's
       children were not meant. */
    bool list_first = signal != SIGKILL && signal != SIGSTOP;
    unsigned long before = 0, after = signal_descendants(signal, group, list_first);
    /* A fork that was under way when its parent was stopped still completes. */
    for (int round = 0; signal == SIGSTOP && after != before && round < STOP_ROUNDS; round++) {
        before = after;
        after = signal_descendants(signal, group, false);
    }
}

bool tree_obey(int signal) {
    if (signal < TREE_CONTINUE || signal > TREE_KILL)
        return false;
    tree_signal(signal == TREE_KILL ? SIGKILL : record_says_stopped() ? SIGSTOP : SIGCONT, 0);
    return true;
}

bool tree_reap(pid_t watched, int *status) {
    for (;;) {
        int found;
        pid_t pid = waitpid(-1, &found, WNOHANG | __WALL);
        if (pid <= 0)
            return pid == 0;
        if (pid == watched)
            *status = found;
    }
}

bool tree_kill(pid_t watched, int *status) {
    double deadline = now() + KILL_SECONDS;
    for (int round = 0; tree_reap(watched, status); round++) {
        if (now() > deadline)
            return false;
        tree_signal(SIGKILL, 0);
        usleep(round < EAGER_ROUNDS ? 100 : 2000);
    }
    return true;
}

void tree_finish(void) {
    record.emptied = tree_kill(0, NULL);
    record_save();
}

double tree_lease_left(void) {
    double end;
    if (lease_fd < 0 || pread(lease_fd, &end, sizeof end, 0) != sizeof end)
        return 1e9;
    return end - now();
}
