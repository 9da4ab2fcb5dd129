/* Runs a call that may block in a thread of its own, so that the event loop can go on. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* A task is the first member of a struct that has its arguments and results. */
struct task {
    void (*run)(struct task *);    /* In the thread, where it may touch nothing but that struct. */
    void (*finish)(struct task *); /* Afterwards, in the loop. */
    pthread_t thread;
};

/* The descriptor that is readable when background_collect() has work. */
int background_fd(void);

/* Returns false, and has done nothing, if the system has no thread to give. */
bool background_start(struct task *task);

/* The same, but with no thread to be had it makes both calls itself. */
void background_run(struct task *task);

void background_collect(void);

double seconds_now(void); /* Monotonic. */
