/* Appends records to a job's trace, which protocol/trace.py reads.
 *
 * A trace that is missing or full is passed over in silence. No call changes errno, keeps a
 * descriptor, allocates or locks. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

struct trace_start {
    int64_t time; /* From trace_now. */
    pid_t pid, parent;
    const char *attempt, *path, *reason;
    char *const *argv;
};

int64_t trace_now(void);

/* A program starts. The hook writes this for every exec, so a ghost needs it only for `--on`. */
void trace_started(const char *file, const struct trace_start *start);

/* The caller's exec failed after trace_started. */
void trace_failed(const char *file);

/* The calling ghost's program runs in this slot of this node (-1 for no slot in particular). */
void trace_moved(const char *file, const char *node, int slot);

/* The calling ghost's program stays after all. handover_stay calls this. */
void trace_stayed(const char *file, const char *reason);

/* The calling ghost's program has ended. `status` is as wait gives it; of `usage`, ru_utime,
 * ru_stime and ru_maxrss are read. */
void trace_ended(const char *file, int status, const struct rusage *usage);

/* Passes on a line, without its newline, from the trace of a moved program's descendants. */
void trace_relayed(const char *file, const char *node, const char *text, size_t length);

/* The caller has reaped a child. The warden calls this for a step's own program. */
void trace_reaped(const char *file, pid_t pid, int status, const struct rusage *usage);
