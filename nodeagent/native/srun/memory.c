/* Holds a step to the memory that it has asked for on each node.

   A job has one cgroup on a node, so its steps are sampled: a process beside each task measures
   that task and its descendants, and the step adds up the reports from each node. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "srun.h"

enum { LEAST_PAUSE_MS = 250, PAUSE_FOR_WORK = 50, DEEPEST = 200 };

void memory_open(void) {
    for (struct task *task = tasks; task < tasks + task_count; task++) {
        int ends[2] = {-1, -1};
        if (task->allowed && pipe2(ends, O_CLOEXEC) < 0)
            err(1, "error: cannot make pipes for %d tasks; raise `ulimit -Hn`", task_count);
        task->reports = ends[0], task->their_reports = ends[1];
    }
}

bool memory_is_passed(struct task *task) {
    uint64_t report, sum = 0;
    if (read(task->reports, &report, sizeof report) != sizeof report) {
        close(task->reports);
        task->reports = -1, task->kilobytes = 0;
        return false;
    }
    task->kilobytes = report;
    for (struct task *each = tasks; each < tasks + task_count; each++)
        if (!each->ended && !strcmp(each->node, task->node))
            sum += each->kilobytes;
    return !task->ended && sum > task->allowed;
}

/* Pages that processes share count once in all. Those of files can be dropped, so they count
   only where the kernel does not tell them apart, which is before Linux 5.3. */
static uint64_t own_kilobytes(pid_t pid) {
    char line[128];
    snprintf(line, sizeof line, "/proc/%d/smaps_rollup", pid);
    FILE *file = fopen(line, "re");
    unsigned long long all = 0, of_files = 0;
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "Pss: %llu", &all) != 1)
            sscanf(line, "Pss_File: %llu", &of_files);
    if (file)
        fclose(file);
    return all > of_files ? all - of_files : 0;
}

static uint64_t tree_kilobytes(pid_t pid, int depth) {
    char path[320];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = depth < DEEPEST ? opendir(path) : NULL;
    uint64_t sum = own_kilobytes(pid);
    for (struct dirent *thread; threads && (thread = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%s/children", pid, thread->d_name);
        FILE *children = *thread->d_name == '.' ? NULL : fopen(path, "re");
        for (int child; children && fscanf(children, "%d", &child) == 1;)
            sum += tree_kilobytes(child, depth + 1);
        if (children)
            fclose(children);
    }
    if (threads)
        closedir(threads);
    return sum;
}

static int milliseconds_used(void) { return clock() / (CLOCKS_PER_SEC / 1000); }

/* A fork, or a vfork child, counts twice for a moment. So it reports the lower of two samples. */
static _Noreturn void report_on(pid_t task) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL); /* The task's signals are not meant for us. */
    for (int fd = 0; fd <= PMI_FD; fd++)
        if (fd != MEMORY_REPORTS)
            close(fd);
    struct pollfd reader_gone = {MEMORY_REPORTS, 0, 0};
    uint64_t last = 0, sent = 0;
    for (int pause = LEAST_PAUSE_MS; !poll(&reader_gone, 1, pause) && !kill(task, 0);) {
        int before = milliseconds_used();
        uint64_t sample = tree_kilobytes(task, 0), sure = sample < last ? sample : last;
        if (sure >> 10 != sent >> 10) {
            sent = sure;
            if (write(MEMORY_REPORTS, &sent, sizeof sent) < 0)
                break;
        }
        last = sample;
        pause = LEAST_PAUSE_MS + PAUSE_FOR_WORK * (milliseconds_used() - before);
    }
    _exit(0);
}

/* A grandchild, so that the program has no child that it did not make. */
void memory_start_reporting(void) {
    pid_t task = getpid(), child = fork();
    if (child == 0) {
        pid_t reporter = fork();
        if (reporter == 0)
            report_on(task);
        _exit(reporter < 0);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status)
        errx(1, "error: cannot start a process to measure the task; raise `ulimit -u`");
    close(MEMORY_REPORTS);
}
