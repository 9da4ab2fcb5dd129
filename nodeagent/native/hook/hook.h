/* What the parts of hook.so share. */
#pragma once
#include <spawn.h>
#include <sys/resource.h>

#include "arming.h"

#define EXPORTED __attribute__((visibility("default")))

/* NULL if the library was loaded outside a job; then every wrapper acts as libc's function does. */
extern const struct arming *hook_arming;

/* If the running program is one that counts CPUs, makes it count the job's slots. The environment
 * has room for one more entry. */
void lend_cpu_count(char *const argv[], char **environment);

/* What was traced before now is none of this program's. */
void usage_begin(void);

/* What moved programs used, of those that this process was the ghost of or has reaped, however
 * indirectly. It passes to the parent once the trace says that the process is reaped. */
struct rusage usage_on_nodes(pid_t pid);
void usage_add(struct rusage *usage, const struct rusage *more);

/* Starts `sh -c COMMAND` with the hook. Returns an errno or 0. */
int spawn_shell(pid_t *pid, const char *command, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes);
