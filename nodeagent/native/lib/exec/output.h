/* Keeps a moved program's output in order with all else that it does.
 *
 * A log is a stand-in (stand_in.h) for a file that the program writes. None of these calls changes
 * errno, and on the master they do nothing. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

#include "hook_environment.h"

/* Waits until the ghost has written all that has gone into this process's logs. If nothing is under
 * way, that costs up to two system calls for each. */
void output_flush_logs(const struct hook_environment *hook);

/* The same, and also for a standard output or error that is a pipe. */
void output_flush(const struct hook_environment *hook);

/* Before a write to `fd`: flushes the logs, unless the keeper sees to the order. */
void output_before_write(const struct hook_environment *hook, int fd);

bool output_may_be_log(const struct hook_environment *hook, int fd);

/* A descriptor has been copied, so there may be a new log. */
void output_note_copy(void);

/* At the start, and after a fork. */
void output_note_process(void);

/* Bytes of `fd` have been overwritten, or its offset has been moved. */
void output_note_rewrite(const struct hook_environment *hook, int fd);

/* A pipe keeps only a short write whole, so the keeper itself takes a long one that is meant for an
 * appended file. Returns how many bytes it has taken, which is all or none. */
size_t output_append(const struct hook_environment *hook, int fd, const struct iovec *parts, int count);
