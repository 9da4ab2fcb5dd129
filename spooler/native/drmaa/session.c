/* Begins and ends the session, and submits and controls its jobs. */
#include "session.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CONTACT "bpspool"
enum { MAX_BULK = 1000000 };

struct session session;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void session_lock(void) { pthread_mutex_lock(&lock); }
void session_unlock(void) { pthread_mutex_unlock(&lock); }

/* Else a child could inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void guard_forks(void) {
    pthread_atfork(session_lock, session_unlock, session_unlock);
}

int session_enter(DRMAA_ERROR) {
    session_lock();
    if (session.active) return DRMAA_ERRNO_SUCCESS;
    session_unlock();
    return fail(DRMAA_ERRNO_NO_ACTIVE_SESSION, ERROR, "there is no session; call drmaa_init first");
}

static int check_session(DRMAA_ERROR) {
    int code = session_enter(ERROR);
    if (!code) session_unlock();
    return code;
}

static int by_id(const void *id, const void *job) {
    long left = *(const long *)id, right = ((const struct job *)job)->id;
    return (left > right) - (left < right);
}

struct job *session_find(long id) {
    return session.count ? bsearch(&id, session.jobs, session.count, sizeof *session.jobs, by_id)
                         : NULL;
}

struct task *job_task(const struct job *job, long index) {
    long offset = index - job->first;
    bool has = offset >= 0 && offset % job->step == 0 && offset / job->step < job->count;
    return has ? &job->tasks[offset / job->step] : NULL;
}

void job_name_task(const struct job *job, const struct task *task, char *id, size_t size) {
    if (job->first) snprintf(id, size, "%ld.%ld", job->id, job->first + (task - job->tasks) * job->step);
    else snprintf(id, size, "%ld", job->id);
}

static int give_text(char *into, size_t size, const char *text, DRMAA_ERROR) {
    if (!into) return missing_argument(ERROR);
    snprintf(into, size, "%s", text);
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_version(unsigned *major, unsigned *minor, DRMAA_ERROR) {
    if (!major || !minor) return missing_argument(ERROR);
    *major = 1, *minor = 0;
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_get_contact(char *text, size_t size, DRMAA_ERROR) {
    return give_text(text, size, CONTACT, ERROR);
}

int drmaa_get_DRM_system(char *text, size_t size, DRMAA_ERROR) {
    struct drmaa_list list = {0};
    list_add(&list, "system");
    int code = ask_spooler(&list, NULL, ERROR) ?: give_text(text, size, list_next(&list), ERROR);
    list_clear(&list);
    return code;
}

int drmaa_get_DRMAA_implementation(char *text, size_t size, DRMAA_ERROR) {
    return drmaa_get_DRM_system(text, size, ERROR);
}

int drmaa_init(const char *contact, DRMAA_ERROR) {
    if (contact && *contact && strcmp(contact, CONTACT) != 0)
        return fail(DRMAA_ERRNO_INVALID_CONTACT_STRING, ERROR,
                    "the contact \"%s\" is not supported; give none, and let BPSPOOL_HOME choose "
                    "the spooler", contact);
    char system[DRMAA_DRM_SYSTEM_BUFFER];
    int code = drmaa_get_DRM_system(system, sizeof system, ERROR);
    if (code) return code;
    session_lock();
    if (session.active)
        code = fail(DRMAA_ERRNO_ALREADY_ACTIVE_SESSION, ERROR,
                    "this process has a session already; use it, or call drmaa_exit first");
    else if ((session.ended = eventfd(0, EFD_CLOEXEC)) < 0)
        code = fail(DRMAA_ERRNO_DRMS_INIT_FAILED, ERROR, "cannot begin a session: %m");
    else session.active = true, session.owner = getpid();
    session_unlock();
    return code;
}

int drmaa_exit(DRMAA_ERROR) {
    int code = session_enter(ERROR);
    if (code) return code;
    if (session.owner == getpid()) eventfd_write(session.ended, 1); /* A fork shares it. */
    close(session.ended);
    for (struct job *job = session.jobs; job < session.jobs + session.count; job++) {
        for (long i = 0; i < job->count; i++) free(job->tasks[i].usage);
        free(job->tasks);
    }
    free(session.jobs);
    session = (struct session){.number = session.number + 1};
    session_unlock();
    return DRMAA_ERRNO_SUCCESS;
}

/* Takes the job's tasks over. A script that runs again may be given one job twice. */
static int remember(struct job *job, DRMAA_ERROR) {
    struct job *jobs = reallocarray(session.jobs, session.count + 1, sizeof *jobs);
    if (jobs) session.jobs = jobs;
    if (!jobs || session_find(job->id)) {
        free(job->tasks);
        return jobs ? DRMAA_ERRNO_SUCCESS : out_of_memory(ERROR);
    }
    size_t place = session.count++;
    for (; place && jobs[place - 1].id > job->id; place--) jobs[place] = jobs[place - 1];
    jobs[place] = *job;
    return DRMAA_ERRNO_SUCCESS;
}

/* Adds the id of each task to `ids`. */
static int submit(const drmaa_job_template_t *template, struct job job, struct drmaa_list *ids,
                  DRMAA_ERROR) {
    int code = check_session(ERROR);
    if (code) return code;
    if (!(job.tasks = calloc(job.count, sizeof *job.tasks))) return out_of_memory(ERROR);
    struct drmaa_list list = {0};
    list_add(&list, "submit");
    list_add(&list, "%ld %ld %ld", job.first, job.first + (job.count - 1) * job.step, job.step);
    template_add_to(&list, template);
    code = ask_spooler(&list, NULL, ERROR);
    job.id = list_next_number(&list), job.unfinished = job.unreaped = job.count;
    list_clear(&list);
    for (long i = 0; !code && i < job.count; i++) {
        char id[64];
        job_name_task(&job, &job.tasks[i], id, sizeof id);
        list_add(ids, "%s", id);
    }
    if (code || (code = session_enter(ERROR))) return free(job.tasks), code;
    code = remember(&job, ERROR);
    session_unlock();
    return code;
}

int drmaa_run_job(char *id, size_t size, const drmaa_job_template_t *job, DRMAA_ERROR) {
    if (!id || !job) return missing_argument(ERROR);
    struct drmaa_list ids = {0};
    int code = submit(job, (struct job){.step = 1, .count = 1}, &ids, ERROR);
    if (!code) code = ids.incomplete ? out_of_memory(ERROR) : give_text(id, size, ids.bytes, ERROR);
    list_clear(&ids);
    return code;
}

int drmaa_run_bulk_jobs(drmaa_job_ids_t **ids, const drmaa_job_template_t *job, int first, int last,
                        int step, DRMAA_ERROR) {
    if (!ids || !job) return missing_argument(ERROR);
    if (first < 1 || last < first || step < 1 || (last - first) / step >= MAX_BULK)
        return fail(DRMAA_ERRNO_INVALID_ARGUMENT, ERROR,
                    "no bulk goes from %d to %d by %d; count upwards from 1 or more, %d jobs at most",
                    first, last, step, MAX_BULK);
    struct drmaa_list list = {0};
    struct job bulk = {.first = first, .step = step, .count = (last - first) / step + 1};
    int code = submit(job, bulk, &list, ERROR);
    if (code) list_clear(&list);
    return code ?: list_hand_over(&list, ids, ERROR);
}

int drmaa_control(const char *id, int action, DRMAA_ERROR) {
    int code = id ? session_enter(ERROR) : missing_argument(ERROR);
    if (code) return code;
    struct drmaa_list list = {0};
    bool all = strcmp(id, DRMAA_JOB_IDS_SESSION_ALL) == 0;
    list_add(&list, all ? "control_all" : "control");
    list_add(&list, "%d", action);
    if (!all) list_add(&list, "%s", id);
    for (size_t i = 0; all && i < session.count; i++)
        if (session.jobs[i].unfinished) list_add(&list, "%ld", session.jobs[i].id);
    session_unlock();
    code = ask_spooler(&list, NULL, ERROR);
    list_clear(&list);
    return code;
}

int drmaa_job_ps(const char *id, int *state, DRMAA_ERROR) {
    int code = id && state ? check_session(ERROR) : missing_argument(ERROR);
    if (code) return code;
    struct drmaa_list list = {0};
    list_add(&list, "status");
    list_add(&list, "%s", id);
    code = ask_spooler(&list, NULL, ERROR);
    *state = list_next_number(&list);
    list_clear(&list);
    return code;
}
