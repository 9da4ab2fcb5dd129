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
#include <sys/stat.h>
#include <unistd.h>

#include "ask_connector.h"
#include "executable.h"
#include "paths.h"

#define FOLDER "/dev/shm/"

static bool is_hosts_own(const char *path) {
    int former = errno;
    bool fits = network_is_own_path(active_hook->agent, "own-memory", path) > 0;
    errno = former;
    return fits;
}

static bool is_within(const char *path) {
    size_t length = strlen(FOLDER) - 1;
    return !strncmp(path, FOLDER, length) && (!path[length] || path[length] == '/');
}

/* A vfork child shares these with its parent, so the second is never taken back. */
static bool knows_directory, has_been_within;

void shared_memory_note_chdir(void) { knows_directory = false; }

static bool find_directory(char *path, int folder) {
    char link[DESCRIPTOR_PATH_SIZE] = "/proc/self/cwd";
    if (folder != AT_FDCWD) descriptor_path(link, folder);
    ssize_t length = readlink(link, path, PATH_MAX / 2);
    path[length > 0 ? length : 0] = 0;
    knows_directory |= folder == AT_FDCWD;
    has_been_within |= is_within(path);
    return is_within(path);
}

/* All that lies in a private directory, as mkdtemp makes it, goes by that directory's name. */
static void shorten_to_private(char *path) {
    struct stat status;
    char *slash = strlen(path) > strlen(FOLDER) ? strchr(path + strlen(FOLDER), '/') : NULL;
    if (!slash) return;
    *slash = 0;
    if (stat(path, &status) < 0 || status.st_mode & (S_IRWXG | S_IRWXO)) *slash = '/';
}

/* A question takes milliseconds, so a name that is here is not asked about twice in a row. */
static __attribute__((noinline)) bool ask(int folder, const char *path, enum use use, bool has_succeeded) {
    static uint64_t last;
    char subject[PATH_MAX + 2] = {use}, *whole = subject + 1;
    if (*path != '/' && !knows_directory) find_directory(whole, AT_FDCWD);
    if (*path != '/' && !(has_been_within && find_directory(whole, folder))) return false;
    if (strcmp(path, ".") != 0)
        snprintf(strchr(whole, 0), PATH_MAX / 2, "%s%s", *whole ? "/" : "", path);
    for (char *end = strchr(whole, 0); end[-1] == '/';) *--end = 0;
    shorten_to_private(whole);
    uint64_t hash = hash_of_bytes(whole, strlen(whole));
    bool is_here = access(whole, F_OK) == 0;
    if (use != USE_LIST && (is_here ? hash == last : has_succeeded)) return false;
    if (hook_role() == ROLE_ALONE || is_hosts_own(whole)) return false;
    last = is_here && use != USE_LIST ? hash : 0;
    return finds_clash("find-memory", subject, NULL);
}

/* A descriptor of a directory there comes from a call that has passed here. */
bool shared_memory_is_elsewhere(int folder, const char *path, enum use use, bool has_succeeded) {
    if (*path == '/' ? !is_within(path) : knows_directory && !has_been_within) return false;
    has_been_within |= *path == '/' && use == USE_LOOK;
    int former = errno;
    if (!(use == USE_LOOK && has_succeeded) && ask(folder, path, use, has_succeeded)) return true;
    errno = former;
    return false;
}

static bool name_is_elsewhere(const char *prefix, const char *name, bool has_opened, int flags) {
    char path[NAME_MAX + 32];
    if (!active_hook || (!has_opened && errno != ENOENT)) return false;
    snprintf(path, sizeof path, FOLDER "%s%s", prefix, name + strspn(name, "/"));
    return shared_memory_is_elsewhere(AT_FDCWD, path, flags & O_CREAT ? USE_WRITE : USE_READ, has_opened);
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
    snprintf(name, sizeof name, "%c" SYSTEM_V_NAME, USE_WRITE, kind, (unsigned)key);
    return !is_hosts_own(path) && finds_clash("find-memory", name, NULL) ? -1 : id;
}

EXPORTED int shmget(key_t key, size_t size, int flags) {
    return get_by_key("shm", key, flags, WRAPPED(shmget)(key, size, flags));
}

EXPORTED int semget(key_t key, int count, int flags) {
    return get_by_key("sem", key, flags, WRAPPED(semget)(key, count, flags));
}

EXPORTED int msgget(key_t key, int flags) { return get_by_key("msg", key, flags, WRAPPED(msgget)(key, flags)); }
