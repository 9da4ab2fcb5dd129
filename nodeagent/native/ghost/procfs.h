/* What /proc tells of the job's other processes on this host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Reads /proc/PID/task/PID/NAME. False if the file is missing or does not fit. */
bool read_about(pid_t pid, const char *name, char *text, size_t size);

/* The parent, or 0 for the warden or the keeper above all of a job's processes, or -1. */
pid_t parent_within_job(pid_t pid);

/* Calls `visit` with each of a process's descriptors and what it links to, until that returns
   false. Returns false then, and if the process lives but cannot be inspected. */
bool each_descriptor(pid_t pid, bool (*visit)(pid_t, int fd, const char *target, void *context),
                     void *context);
