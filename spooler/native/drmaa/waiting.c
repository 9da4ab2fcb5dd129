/* Waits for the session's jobs. Each answer brings all that has ended in the jobs that were asked
   about, so most waits for the tasks of a bulk need no call. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "session.h"

struct wait {
    long timeout;
    struct timespec deadline;
    int calls;
};

static struct wait begin_wait(long timeout) {
    struct wait wait = {.timeout = timeout > 1L << 30 ? DRMAA_TIMEOUT_WAIT_FOREVER : timeout};
    clock_gettime(CLOCK_MONOTONIC, &wait.deadline);
    wait.deadline.tv_sec += wait.timeout;
    return wait;
}

static void note_end(struct job *job, struct task *task, int status, const char *usage) {
    if (!task || task->progress != UNFINISHED) return;
    *task = (struct task){ENDED, status, strdup(usage)};
    job->unfinished--;
}

/* A row is "JOB POSITION FIRST LAST STATUS USAGE...", for all the job's tasks in that range. */
static void note_ends(struct drmaa_list *rows) {
    for (const char *row; (row = list_next(rows));) {
        long id, position, first, last;
        int status, rest;
        if (sscanf(row, "%ld %ld %ld %ld %d %n", &id, &position, &first, &last, &status, &rest) < 5)
            continue;
        struct job *job = session_find(id);
        if (!job) continue;
        if (position > job->position) job->position = position;
        long end = job->first + (job->count - 1) * job->step;
        for (long index = first < job->first ? job->first : first; index <= last && index <= end;
             index += job->step)
            note_end(job, job_task(job, index), status, row + rest);
    }
}

/* Asks for news of one job, or of all if `only` is NULL. It lets go of the lock meanwhile. The
   first call of a wait with a timeout is answered at once, so what has ended is never missed. */
static int refresh(struct wait *wait, const struct job *only, DRMAA_ERROR) {
    bool blocks = wait->calls++ || wait->timeout < 0;
    struct drmaa_list list = {0};
    list_add(&list, blocks ? "wait" : "ended");
    const struct job *job = only ?: session.jobs, *end = only ? only + 1 : job + session.count;
    for (; job < end; job++)
        if (job->unfinished) list_add(&list, "%ld %ld", job->id, job->position);
    unsigned number = session.number;
    struct patience patience = {blocks && wait->timeout >= 0 ? &wait->deadline : NULL,
                                fcntl(session.ended, F_DUPFD_CLOEXEC, 3)};
    session_unlock();
    int code = ask_spooler(&list, &patience, ERROR);
    close(patience.interruption);
    session_lock();
    if (session.number == number) note_ends(&list);
    else code = fail(DRMAA_ERRNO_NO_ACTIVE_SESSION, ERROR, "another thread has ended the session");
    list_clear(&list);
    return code;
}

/* Whether `id` names a task of the session that has not been reaped. */
static bool find(const char *id, struct job **job, struct task **task) {
    char *rest;
    *job = session_find(strtol(id, &rest, 10));
    long index = *rest == '.' ? strtol(rest + 1, &rest, 10) : 0;
    *task = *job && !*rest ? job_task(*job, index) : NULL;
    return *task && (*task)->progress != REAPED;
}

/* Finds a task that has ended if there is one, and else says whether any may yet. */
static bool find_any(struct job **job, struct task **task) {
    bool unfinished = false;
    for (*task = NULL, *job = session.jobs; *job < session.jobs + session.count; ++*job) {
        unfinished |= (*job)->unfinished > 0;
        if ((*job)->unreaped == (*job)->unfinished) continue;
        for (*task = (*job)->tasks; (*task)->progress != ENDED; ++*task) {}
        return true;
    }
    *job = NULL;
    return unfinished;
}

static int unknown(const char *id, DRMAA_ERROR) {
    return fail(DRMAA_ERRNO_INVALID_JOB, ERROR,
                "%s is no job of this session, or has been waited for already", id);
}

static void reap(struct job *job, struct task *task) {
    if (task->progress != ENDED) return;
    free(task->usage);
    *task = (struct task){.progress = REAPED};
    job->unreaped--;
}

static int give_usage(const char *words, drmaa_attr_values_t **usage, DRMAA_ERROR) {
    struct drmaa_list list = {.incomplete = !words};
    for (int size; words && (size = strcspn(words, " ")); words += size + !!words[size])
        list_add(&list, "%.*s", size, words);
    return list_hand_over(&list, usage, ERROR);
}

int drmaa_wait(const char *id, char *ended, size_t size, int *status, long timeout,
               drmaa_attr_values_t **usage, DRMAA_ERROR) {
    int code = id ? session_enter(ERROR) : missing_argument(ERROR);
    if (code) return code;
    struct wait wait = begin_wait(timeout);
    bool any = strcmp(id, DRMAA_JOB_IDS_SESSION_ANY) == 0;
    struct job *job;
    struct task *task;
    while (!code) {
        if (!(any ? find_any(&job, &task) : find(id, &job, &task))) code = unknown(id, ERROR);
        else if (task && task->progress == ENDED) break;
        else code = refresh(&wait, job, ERROR);
    }
    if (!code && usage) code = give_usage(task->usage, usage, ERROR);
    if (!code) {
        if (ended) job_name_task(job, task, ended, size);
        if (status) *status = task->status;
        reap(job, task);
    }
    session_unlock();
    return code;
}

/* For the jobs that the session has now, and not those that other threads submit meanwhile. */
static int synchronize_all(struct wait *wait, bool dispose, DRMAA_ERROR) {
    long last = session.count ? session.jobs[session.count - 1].id : 0;
    for (size_t i = 0; i < session.count && session.jobs[i].id <= last; i++)
        for (int code; session.jobs[i].unfinished;)
            if ((code = refresh(wait, wait->calls ? &session.jobs[i] : NULL, ERROR))) return code;
    for (size_t i = 0; dispose && i < session.count && session.jobs[i].id <= last; i++)
        for (long j = 0; j < session.jobs[i].count; j++)
            reap(&session.jobs[i], &session.jobs[i].tasks[j]);
    return DRMAA_ERRNO_SUCCESS;
}

static int synchronize(const char *ids[], struct wait *wait, bool dispose, DRMAA_ERROR) {
    struct job *job;
    struct task *task;
    for (const char **id = ids; *id; id++) {
        if (strcmp(*id, DRMAA_JOB_IDS_SESSION_ALL) == 0) return synchronize_all(wait, dispose, ERROR);
        if (!find(*id, &job, &task) && !task) return unknown(*id, ERROR);
    }
    for (const char **id = ids; *id; id++)
        for (int code; find(*id, &job, &task) && task->progress == UNFINISHED;)
            if ((code = refresh(wait, wait->calls ? job : NULL, ERROR))) return code;
    for (const char **id = ids; dispose && *id; id++)
        if (find(*id, &job, &task)) reap(job, task);
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_synchronize(const char *ids[], long timeout, int dispose, DRMAA_ERROR) {
    int code = ids ? session_enter(ERROR) : missing_argument(ERROR);
    if (code) return code;
    struct wait wait = begin_wait(timeout);
    code = synchronize(ids, &wait, dispose, ERROR);
    session_unlock();
    return code;
}
