#include "tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "order.h"
#include "record.h"

enum { KILL_SECONDS = 2, EAGER_ROUNDS = 20, STOP_ROUNDS = 50 };
enum { PAUSE_POLL_NANOSECONDS = 200 * 1000 * 1000 };
#define NO_LEASE 1e9

struct pids {
    pid_t *items;
    size_t count, room;
};

static int lease_fd = -1;
static bool pauses;
static double paused_seconds;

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

/* The fields of /proc/PID/stat that follow the name: "STATE PARENT ...". */
static const char *status_of(pid_t pid) {
    static char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return "X 0";
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length < 0 ? 0 : length] = 0;
    char *name_end = strrchr(text, ')');
    return name_end ? name_end + 2 : "X 0";
}

/* For kernels built without /proc/PID/task/TID/children. */
static void scan_for_children(pid_t parent, struct pids *pids) {
    DIR *all = opendir("/proc");
    if (!all)
        return;
    for (struct dirent *entry; (entry = readdir(all));) {
        pid_t pid = atoi(entry->d_name);
        if (pid > 0 && atoi(status_of(pid) + 2) == parent)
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

static void list(pid_t parent, struct pids *pids) {
    static int has_children_files = -1;
    if (has_children_files < 0)
        has_children_files = access("/proc/thread-self/children", F_OK) == 0;
    (has_children_files ? list_children : scan_for_children)(parent, pids);
}

static struct pids descendants(void) {
    struct pids pids = {0};
    list(getpid(), &pids);
    for (size_t listed = 0; listed < pids.count; listed++)
        list(pids.items[listed], &pids);
    return pids;
}

size_t tree_list(pid_t *found, size_t room) {
    struct pids pids = descendants();
    size_t count = 0;
    for (; count < pids.count && count < room; count++)
        found[count] = pids.items[count];
    free(pids.items);
    return count;
}

/* Parents are signalled before their children are listed, so that a killed one adds no more.
   Returns a sum that changes when the set of processes does. */
static unsigned long signal_descendants(int signal, pid_t group, bool list_first) {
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
    if (lease && lease_fd < 0)
        record_fail("open", lease);
    pauses = order_number("pauses");
}

void tree_signal(int signal, pid_t group) {
    pauses &= signal != SIGKILL; /* A tree that is dying has nothing to wait for. */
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
        struct rusage usage;
        pid_t pid = wait4(-1, &found, WNOHANG | __WALL, &usage);
        if (pid <= 0)
            return pid == 0;
        record_note_peak(usage.ru_maxrss);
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

static double read_lease(void) {
    double end;
    if (lease_fd < 0 || pread(lease_fd, &end, sizeof end, 0) != sizeof end)
        return NO_LEASE;
    return end - now();
}

/* No agent can renew a lease whose file was deleted with its directory. */
static bool can_be_renewed(void) {
    struct stat file;
    return fstat(lease_fd, &file) == 0 && file.st_nlink > 0;
}

/* Returns false if the tree is to die. The agent asks for that before it renews the lease, so the
   lease is read first. */
static bool await_renewal(void) {
    sigset_t request;
    sigemptyset(&request);
    sigaddset(&request, TREE_KILL);
    for (bool renewed = false; !renewed;) {
        renewed = read_lease() > 0;
        struct timespec wait = {0, renewed ? 0 : PAUSE_POLL_NANOSECONDS};
        if (sigtimedwait(&request, NULL, &wait) == TREE_KILL || !can_be_renewed())
            return false;
    }
    return true;
}

static int by_value(const void *a, const void *b) { return *(const pid_t *)a - *(const pid_t *)b; }

static void pause_until_renewed(void) {
    double began = now();
    /* Whatever the job or its owner had stopped must stay stopped afterwards. */
    struct pids stopped = descendants();
    for (size_t i = 0; i < stopped.count; i++)
        if (status_of(stopped.items[i])[0] != 'T')
            stopped.items[i] = 0;
    if (stopped.count)
        qsort(stopped.items, stopped.count, sizeof(pid_t), by_value);
    tree_signal(SIGSTOP, 0);
    if (await_renewal()) {
        /* Children go first, or a shell with job control would find them stopped. */
        struct pids all = descendants();
        for (size_t i = all.count; i-- > 0;)
            if (!stopped.count ||
                !bsearch(&all.items[i], stopped.items, stopped.count, sizeof(pid_t), by_value))
                kill(all.items[i], SIGCONT);
        free(all.items);
    } else {
        tree_signal(SIGKILL, 0);
        raise(TREE_KILL); /* The caller has yet to hear of it. */
    }
    free(stopped.items);
    paused_seconds += now() - began;
}

double tree_lease_left(void) {
    double left;
    while ((left = read_lease()) <= 0 && pauses)
        pause_until_renewed();
    return left;
}

double tree_clock(void) { return now() - paused_seconds; }
