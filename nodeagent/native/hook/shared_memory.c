/* /dev/shm is each host's own, so a program must not miss what its job has in another host's. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "ask_connector.h"
#include "open.h"
#include "rule_table.h"

#define FOLDER "/dev/shm/"

enum { QUESTIONS_AT_ONCE = 32, QUESTIONS_A_SECOND = 2 };

/* A question takes milliseconds, and a program that makes thousands of files shares none by name. */
static bool may_ask(void) {
    static time_t last;
    static long left;
    time_t now = time(NULL), earned = now > last ? (now - last) * QUESTIONS_A_SECOND : 0;
    left = left + earned < QUESTIONS_AT_ONCE ? left + earned : QUESTIONS_AT_ONCE;
    last = now;
    return left > 0 && left--;
}

/* The agent keeps the patterns in a link, a line each (nodeagent/view/views.py). */
static bool is_hosts_own(const char *path) {
    char link[HOOK_PATH_MAX + 32], patterns[PATH_MAX], *rest = patterns;
    stpcpy(stpcpy(link, active_hook->agent), "/own-memory");
    ssize_t length = readlink(link, patterns, sizeof patterns - 1);
    patterns[length > 0 ? length : 0] = 0;
    while (rest)
        if (table_fits(strsep(&rest, "\n"), path)) return true;
    return false;
}

bool shared_memory_is_elsewhere(const char *path, bool has_opened, bool may_create) {
    if (!active_hook || (has_opened ? !may_create : errno != ENOENT) ||
        strncmp(path, FOLDER, strlen(FOLDER)) != 0)
        return false;
    int former = errno;
    struct memory_answer found = {0};
    if (hook_role() != ROLE_ALONE && !is_hosts_own(path) && may_ask())
        ask_connector("find-memory", path, -1, &found, sizeof found);
    errno = former;
    if (!*found.line) return false;
    char line[sizeof found.line + 96];
    int length = snprintf(line, sizeof line, "bpspool: %.64s: %s\n", program_invocation_short_name,
                          found.line);
    errno = write(STDERR_FILENO, line, length) < 0 ? errno : EREMOTE;
    return true;
}

static bool name_is_elsewhere(const char *prefix, const char *name, bool has_opened, int flags) {
    char path[NAME_MAX + 32];
    if (!has_opened && errno != ENOENT) return false;
    snprintf(path, sizeof path, FOLDER "%s%s", prefix, name + strspn(name, "/"));
    return shared_memory_is_elsewhere(path, has_opened, flags & O_CREAT);
}

/* Before glibc 2.34 these two lie in libraries that the program may not have loaded. */
EXPORTED int shm_open(const char *name, int flags, mode_t mode) {
    __typeof__(&shm_open) original = WRAPPED(shm_open);
    if (!original) return errno = ENOSYS, -1;
    int fd = original(name, flags, mode);
    if (!name_is_elsewhere("", name, fd >= 0, flags)) return fd;
    if (fd >= 0) close(fd);
    return -1;
}

EXPORTED sem_t *sem_open(const char *name, int flags, ...) {
    __typeof__(&sem_open) original = WRAPPED(sem_open);
    if (!original) return errno = ENOSYS, SEM_FAILED;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    unsigned value = flags & O_CREAT ? va_arg(rest, unsigned) : 0;
    va_end(rest);
    sem_t *semaphore = original(name, flags, mode, value);
    if (!name_is_elsewhere("sem.", name, semaphore != SEM_FAILED, flags)) return semaphore;
    if (semaphore != SEM_FAILED) sem_close(semaphore);
    return SEM_FAILED;
}
