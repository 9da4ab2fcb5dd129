/* The scoreboard: a file of fixed size in which an attempt's processes on one host leave notes for
 * each other. The agent makes it for the attempt's first ghost there (migration/attempt_files.py).
 * Each note has a fixed place, so it never fills up, however long the job runs.
 *
 * A missing file is passed over. No call changes errno, keeps a descriptor, allocates or locks. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

/* The kernel does not tell a ghost whether a signal was for its group, so the sender does, first.
 * `target` is a pid, or minus a process group. */
void scoreboard_note_signal(const char *file, pid_t target, int signal);

/* When that was last noted, in microseconds, and by whom. 0 unless it was in the last moments. */
int64_t scoreboard_recent_signal(const char *file, pid_t target, int signal, pid_t *sender);

/* Adds to what was used on nodes by the caller's program, or by those that the caller has reaped.
 * Only ru_utime, ru_stime and ru_maxrss count. */
void scoreboard_add_usage(const char *file, const struct rusage *usage);
struct rusage scoreboard_usage(const char *file, pid_t pid);

/* The caller has reaped `child`: moves the child's usage to the caller, and returns it. */
struct rusage scoreboard_inherit_usage(const char *file, pid_t child);

/* What a moved program and its descendants use while it runs. */
struct measurement {
    int64_t user_ticks, system_ticks, virtual_kilobytes, resident_kilobytes, peak_kilobytes;
};

/* The fields of /proc/PID/stat that it comes from, and is shown in, as proc(5) numbers them. */
enum {
    STAT_STATE = 3,
    STAT_USER = 14,
    STAT_SYSTEM,
    STAT_CHILDRENS_USER,
    STAT_CHILDRENS_SYSTEM,
    STAT_VIRTUAL = 23,
    STAT_RESIDENT,
};

/* For the caller's program. NULL withdraws what an earlier ghost with this pid has noted. */
void scoreboard_note_measurement(const char *file, const struct measurement *measurement);
bool scoreboard_measurement(const char *file, pid_t ghost, struct measurement *measurement);

void usage_add(struct rusage *usage, const struct rusage *more);

/* Fails the job with this line, even if no agent is running. False if it could not be written. */
enum failure { FAILURE_LOST = 'L', FAILURE_OUTPUT = 'O' };
bool scoreboard_fail_job(const char *file, enum failure failure, const char *line);
bool scoreboard_says_failed(const char *file);

/* So many seconds after a ghost's death its program has ended, with or without any agent. */
uint32_t scoreboard_patience(const char *file);

/* A moved program failed while the disk of this path was full. The job may still succeed. */
enum { SCOREBOARD_PATH_SIZE = 256 };
void scoreboard_note_full_disk(const char *file, const char *path);
bool scoreboard_full_disk(const char *file, char path[SCOREBOARD_PATH_SIZE]);
