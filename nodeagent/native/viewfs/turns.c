/* Has a program wait while another host uses a file that is really shared memory, and fails it if
   that takes too long. view_server/turns.c keeps the turns. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "viewfs.h"

static const double PAUSE_SECONDS = 0.05;

static struct parked *waiting;
static double next_try;

/* The kernel lets a killed process end only when its request has been answered. */
static bool is_killed(int pid) {
    char text[4096];
    const char *line =
        read_process_file(pid, "status", text, sizeof text) ? strstr(text, "\nSigPnd:") : NULL;
    return line && strtoull(line + strlen("\nSigPnd:"), NULL, 16) & 1 << (SIGKILL - 1);
}

void turns_wait(const struct operation *operation, const struct answer *refusal) {
    struct operation again = *operation;
    int pid = operation->header.pid;
    again.waits_since = again.waits_since ?: seconds_now();
    if (seconds_now() > again.waits_since + settings.turn_patience) {
        failure_add(pid,
                    VIEW_FAILS_JOB "%.*s is shared memory, as of an SQLite database in WAL mode, "
                                   "and another host has used it for %.0f s; keep its programs on "
                                   "one host with a `stay` rule or `--placement node`",
                    (int)refusal->length, refusal->data, settings.turn_patience);
        if (pid)
            kill(pid, SIGKILL);
        reply_error(operation, ENOLCK);
    } else if (is_killed(pid)) {
        reply_error(operation, EINTR);
    } else {
        next_try = waiting ? next_try : seconds_now() + PAUSE_SECONDS;
        park(&waiting, &again);
    }
}

void turns_check(void) {
    if (waiting && seconds_now() >= next_try)
        resume_all(&waiting, kernel_dispatch);
    if (waiting)
        wake_by(next_try);
}
