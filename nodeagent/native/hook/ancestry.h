/* What /proc tells of the place that a process has on this host. These change errno. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* Or 0 if that is not known. */
pid_t parent_of(pid_t pid);

/* Whether the same warden or keeper is above it as above this process. */
bool is_relative(pid_t pid);

/* Whether this is a pid namespace of the job's. */
bool has_jobs_pids(void);
