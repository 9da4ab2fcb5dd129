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
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "ask_connector.h"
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

static bool is_shared_memory(const char *path, dev_t device) {
    static dev_t memory; /* 1 if there is none. */
    struct stat status;
    if (!memory) memory = stat(FOLDER, &status) == 0 ? status.st_dev : 1;
    return (void)path, device == memory;
}

static bool holds(int fd) {
    struct statx status;
    return syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           is_shared_memory("", makedev(status.stx_dev_major, status.stx_dev_minor));
}

/* One more walk shows most paths to have no link, and to stay on the mount where they start. */
static bool may_lead_there(int folder, const char *path) {
    enum { OPENAT2 = 437, NO_OTHER_MOUNT = 1, NO_LINKS = 4 };
    const uint64_t how[] = {O_PATH | O_CLOEXEC, 0, *path == '/' ? NO_LINKS : NO_LINKS | NO_OTHER_MOUNT};
    int fd = (int)syscall(OPENAT2, folder, path, how, sizeof how);
    if (fd >= 0) close(fd);
    return (fd < 0 && errno != ENOENT) || (*path != '/' && holds(folder));
}

/* Most misses are in /usr, where no user can put a link. */
static bool is_concerned(int folder, const char *path, int uses, int result) {
    if (result >= 0 && ((uses & USE_BITS) == USE_LOOK || uses & REMOVES)) return false;
    if (is_within(path) || !strncmp(path, "/usr/", 5)) return is_within(path);
    return result >= 0 && uses & OPENS ? holds(result) : may_lead_there(folder, path);
}

/* All that lies in a private directory, as mkdtemp makes it, goes by that directory's name. */
static void shorten_to_private(char *path) {
    struct stat status;
    char *slash = strlen(path) > strlen(FOLDER) ? strchr(path + strlen(FOLDER), '/') : NULL;
    if (!slash) return;
    *slash = 0;
    if (stat(path, &status) < 0 || status.st_mode & (S_IRWXG | S_IRWXO)) *slash = '/';
}

/* The master has nobody to ask until its list has a claim, and only those have a minus. */
static bool is_worth_asking(char *room) {
    enum role role = hook_role();
    if (role != ROLE_MASTER) return role == ROLE_NODE;
    network_hosts_path(room, active_hook->agent, active_hook->attempt);
    int list = open(room, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(list, room, PATH_MAX);
    close(list);
    return length == PATH_MAX || (length > 0 && memmem(room, length, "\n-", 2));
}

/* A question takes milliseconds. Whoever has made a file that is read here has asked one already,
 * unless that was an earlier job on a node. */
static bool ask(char *subject, int folder, const char *path, int uses, int result) {
    static uint64_t last;
    char *real = subject + 1;
    if (find_real_path(real, folder, path, uses, is_shared_memory) < 0 || !is_within(real)) return false;
    if (*subject == USE_READ && result >= 0 && (!active_hook->is_descendant || is_new(real))) return false;
    shorten_to_private(real);
    uint64_t hash = hash_of_bytes(real, strlen(real));
    bool is_here = *subject != USE_LIST && (result >= 0 || access(real, F_OK) == 0);
    if ((is_here && hash == last) || is_hosts_own(real) || !is_worth_asking(real + PATH_MAX)) return false;
    last = is_here ? hash : 0;
    return finds_clash("find-memory", subject, NULL);
}

bool shared_memory_is_elsewhere(int folder, const char *path, int uses, int result) {
    int former = errno;
    if (is_concerned(folder, path, uses, result) && with_room_for_subject(ask, folder, path, uses, result)) return true;
    errno = former;
    return false;
}

static bool name_is_elsewhere(const char *prefix, const char *name, bool has_opened, int flags) {
    char path[NAME_MAX + 32];
    if (!active_hook || (!has_opened && errno != ENOENT)) return false;
    snprintf(path, sizeof path, FOLDER "%s%s", prefix, name + strspn(name, "/"));
    return shared_memory_is_elsewhere(AT_FDCWD, path, flags & O_CREAT ? USE_WRITE : USE_READ, has_opened - 1);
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
