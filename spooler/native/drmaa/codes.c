/* What the interface's numbers mean: its errors, and the status of a job that has ended. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "library.h"

static const char *const meanings[] = {
    [DRMAA_ERRNO_SUCCESS] = "success",
    [DRMAA_ERRNO_INTERNAL_ERROR] = "a fault in bpspool",
    [DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE] = "the spooler cannot be reached",
    [DRMAA_ERRNO_AUTH_FAILURE] = "not permitted",
    [DRMAA_ERRNO_INVALID_ARGUMENT] = "an argument is not valid",
    [DRMAA_ERRNO_NO_ACTIVE_SESSION] = "there is no session",
    [DRMAA_ERRNO_NO_MEMORY] = "out of memory",
    [DRMAA_ERRNO_INVALID_CONTACT_STRING] = "the contact is not valid",
    [DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR] = "the default contact does not work",
    [DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED] = "there is no default contact",
    [DRMAA_ERRNO_DRMS_INIT_FAILED] = "the session could not begin",
    [DRMAA_ERRNO_ALREADY_ACTIVE_SESSION] = "there is a session already",
    [DRMAA_ERRNO_DRMS_EXIT_ERROR] = "the session could not end",
    [DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT] = "an attribute has the wrong form",
    [DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE] = "an attribute has a wrong value",
    [DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES] = "two attributes contradict each other",
    [DRMAA_ERRNO_TRY_LATER] = "try again later",
    [DRMAA_ERRNO_DENIED_BY_DRM] = "the job was refused",
    [DRMAA_ERRNO_INVALID_JOB] = "there is no such job",
    [DRMAA_ERRNO_RESUME_INCONSISTENT_STATE] = "the job is not suspended",
    [DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE] = "the job does not run",
    [DRMAA_ERRNO_HOLD_INCONSISTENT_STATE] = "the job cannot be held",
    [DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE] = "the job is not held",
    [DRMAA_ERRNO_EXIT_TIMEOUT] = "the time ran out",
    [DRMAA_ERRNO_NO_RUSAGE] = "the job's usage is not known",
    [DRMAA_ERRNO_NO_MORE_ELEMENTS] = "the list has no more elements",
};

const char *drmaa_strerror(int code) {
    return (size_t)code < sizeof meanings / sizeof *meanings ? meanings[code] : "an unknown error";
}

int fail(int code, DRMAA_ERROR, const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (error) vsnprintf(error, error_size, format, values);
    va_end(values);
    return code;
}

int out_of_memory(DRMAA_ERROR) { return fail(DRMAA_ERRNO_NO_MEMORY, ERROR, "out of memory"); }

int missing_argument(DRMAA_ERROR) {
    return fail(DRMAA_ERRNO_INVALID_ARGUMENT, ERROR, "an argument that is needed is NULL");
}

/* A status is one of these, plus the exit status or the signal. drmaa.py has the same numbers. */
enum { EXITED = 0x100, SIGNALLED = 0x200, ABORTED = 0x400, NUMBER = 0xff };

static int give(int *into, int value, DRMAA_ERROR) {
    if (!into) return missing_argument(ERROR);
    *into = value;
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_wifexited(int *exited, int status, DRMAA_ERROR) {
    return give(exited, !!(status & EXITED), ERROR);
}

int drmaa_wifsignaled(int *signalled, int status, DRMAA_ERROR) {
    return give(signalled, !!(status & SIGNALLED), ERROR);
}

int drmaa_wifaborted(int *aborted, int status, DRMAA_ERROR) {
    return give(aborted, !!(status & ABORTED), ERROR);
}

/* Some callers ask for this alone, so it is never 0 for a job that did not exit. */
int drmaa_wexitstatus(int *exit_status, int status, DRMAA_ERROR) {
    return give(exit_status, (status & NUMBER) | (status & SIGNALLED ? 128 : 0), ERROR);
}

/* The spooler is not told of a core file. */
int drmaa_wcoredump(int *dumped, int status, DRMAA_ERROR) {
    (void)status;
    return give(dumped, false, ERROR);
}

#define NAMED(signal) [signal] = #signal
static const char *const signal_names[NUMBER + 1] = {
    NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),    NAMED(SIGTRAP),
    NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL),   NAMED(SIGUSR1),
    NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM),   NAMED(SIGTERM),
    NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGPROF), NAMED(SIGVTALRM), NAMED(SIGSYS),
};

int drmaa_wtermsig(char *name, size_t size, int status, DRMAA_ERROR) {
    if (!name) return missing_argument(ERROR);
    const char *known = status & SIGNALLED ? signal_names[status & NUMBER] : "";
    if (known) snprintf(name, size, "%s", known);
    else snprintf(name, size, "SIG%d", status & NUMBER);
    return DRMAA_ERRNO_SUCCESS;
}
