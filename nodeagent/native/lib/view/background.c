#include "background.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

enum { STACK_BYTES = 256 << 10 };

static int finished[2] = {-1, -1};

int background_fd(void) {
    if (finished[0] < 0 &&
        (pipe2(finished, O_CLOEXEC) < 0 || fcntl(finished[0], F_SETFL, O_NONBLOCK) < 0))
        err(1, "cannot make a pipe");
    return finished[0];
}

static void *work(void *argument) {
    struct task *task = argument;
    task->run(task);
    while (write(finished[1], &task, sizeof task) < 0 && errno == EINTR)
        continue;
    return NULL;
}

bool background_start(struct task *task) {
    pthread_attr_t attributes;
    background_fd();
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(&task->thread, &attributes, work, task);
    pthread_attr_destroy(&attributes);
    return !error;
}

void background_run(struct task *task) {
    if (background_start(task))
        return;
    task->run(task);
    task->finish(task);
}

void background_collect(void) {
    for (struct task *task; read(finished[0], &task, sizeof task) == sizeof task;) {
        pthread_join(task->thread, NULL);
        task->finish(task);
    }
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
