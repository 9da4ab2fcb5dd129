/* What the parts of hook.so share. */
#pragma once
#include <dlfcn.h>
#include <spawn.h>
#include <sys/resource.h>

#include "hook_environment.h"

#define EXPORTED __attribute__((visibility("default")))

struct next_function {
    const char *name;
    void *found;
};

/* The next function of that name, which is libc's unless another library wraps it too. */
#define WRAPPED(name)                                                                              \
    ({                                                                                             \
        static struct next_function next __attribute__((section("next_functions"))) = {#name, 0};  \
        (__typeof__(&name))(next.found ?: (next.found = dlsym(RTLD_NEXT, #name)));                 \
    })

/* ThreadSanitizer must see the calls by which threads wait for each other, and hangs if it meets dlsym
 * while it prints a report. So with it all of those functions are found at the start. */
extern void __tsan_init(void) __attribute__((weak, visibility("default")));
#define WRAPPED_IF_SANITIZED(name, direct) (__tsan_init ? WRAPPED(name) : direct)

/* Defines what programs get under that name, whatever libc's headers declare or make of it. */
#define WRAPPER(type, name, parameters)                                                            \
    EXPORTED type hooked_##name parameters __asm__(#name);                                         \
    type hooked_##name parameters

/* NULL if the library was loaded outside a job; then every wrapper acts as libc's function does. */
extern const struct hook_environment *active_hook;

/* cores.c: what sysconf says of the CPUs that are online. */
long cores_online(void);

/* clocks.c: this program is `timeout`, or `sleep`, in an elastic job. */
void clocks_follow_timeout(void);
void clocks_follow_sleep(void);

/* If the running program is one that counts CPUs, makes it count the job's slots. The environment
 * has room for one more entry. */
void lend_cpu_count(char *const argv[], char **environment);

/* output_order.c: this process has a lock or a connection, so another may wait for a close. */
void note_awaited_close(void);

/* Changes active_hook->lowered, for this process and those that it starts. */
void hook_set_lowered(int lowered);

/* Adds to what this process's children have used on nodes. */
void usage_remember(const struct rusage *more);

/* Takes up what had been added before this process's last exec. */
void usage_recall(void);

/* Starts `sh -c COMMAND` with the hook. Returns an errno or 0. */
int spawn_shell(pid_t *pid, const char *command, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes);
