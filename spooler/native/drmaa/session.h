/* The one session of this process, and the jobs that it has submitted. */
#pragma once
#include <sys/types.h>

#include "library.h"

enum progress { UNFINISHED, ENDED, REAPED };

struct task {
    enum progress progress;
    int status;
    char *usage; /* NAME=VALUE words, while it is ENDED. */
};

/* A job that is no array has the one task 0. */
struct job {
    long id, first, step, count;
    long unfinished, unreaped;
    long position; /* In the spooler's records: all up to here are known. */
    struct task *tasks;
};

/* Only a holder of the lock may use it. Its jobs move when one is added, but keep their order. */
extern struct session {
    bool active;
    unsigned number;
    pid_t owner;
    int ended; /* An eventfd, which interrupts the waits of other threads. */
    struct job *jobs;
    size_t count;
} session;

/* Takes the lock, unless it fails for want of a session. */
int session_enter(DRMAA_ERROR);
void session_lock(void);
void session_unlock(void);

struct job *session_find(long id);
/* NULL if the job has no such index. */
struct task *job_task(const struct job *job, long index);
void job_name_task(const struct job *job, const struct task *task, char *id, size_t size);
