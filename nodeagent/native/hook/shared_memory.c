/* /dev/shm and System V's keys are each host's own, so a program must not miss what its job has in
 * another host's. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

#include "ask_connector.h"
#include "open.h"
#include "rule_table.h"

#define FOLDER "/dev/shm/"

/* The agent keeps the patterns in a link, a line each (nodeagent/view/views.py). */
static bool is_hosts_own(const char *path) {
    char link[HOOK_PATH_MAX + 32], patterns[PATH_MAX], *rest = patterns;
    stpcpy(stpcpy(link, active_hook->agent), "/own-memory");
    int former = errno;
    ssize_t length = readlink(link, patterns, sizeof patterns - 1);
    errno = former;
    patterns[length > 0 ? length : 0] = 0;
    while (rest)
        if (table_fits(strsep(&rest, "\n"), path)) return true;
    return false;
}

bool shared_memory_is_elsewhere(const char *path, bool has_opened, bool may_create) {
    if (!active_hook || (has_opened ? !may_create : errno != ENOENT) ||
        strncmp(path, FOLDER, strlen(FOLDER)) != 0)
        return false;
    return hook_role() != ROLE_ALONE && !is_hosts_own(path) && finds_clash("find-memory", path);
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

/* These have no path. One that is made up of the program's name lets the same patterns exempt them. */
static int get_by_key(const char *kind, key_t key, int flags, int id) {
    char path[sizeof FOLDER + 80], name[64];
    if (key == IPC_PRIVATE || (id >= 0 ? !(flags & IPC_CREAT) : errno != ENOENT) || hook_role() == ROLE_ALONE)
        return id;
    snprintf(path, sizeof path, FOLDER "SYSV-%.64s", program_invocation_short_name);
    snprintf(name, sizeof name, SYSTEM_V_NAME, kind, (unsigned)key);
    return !is_hosts_own(path) && finds_clash("find-memory", name) ? -1 : id;
}

EXPORTED int shmget(key_t key, size_t size, int flags) {
    return get_by_key("shm", key, flags, WRAPPED(shmget)(key, size, flags));
}

EXPORTED int semget(key_t key, int count, int flags) {
    return get_by_key("sem", key, flags, WRAPPED(semget)(key, count, flags));
}

EXPORTED int msgget(key_t key, int flags) { return get_by_key("msg", key, flags, WRAPPED(msgget)(key, flags)); }
