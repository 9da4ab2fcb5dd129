#include "locks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "mark.h"

static bool has_mark(int fd, uint32_t mark) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && mark_of(fd, "", &status) == mark;
}

/* One descriptor serves for locks of both types, as far as the file's mode allows. */
static int open_widely(int directory, const char *path, bool is_flock) {
    const int modes[] = {O_RDWR, O_RDONLY, O_WRONLY};
    /* A script that locks itself could not be started again while it is open for writing. */
    bool only_reads = is_flock && faccessat(directory, path, R_OK | X_OK, 0) == 0;
    int fd = -1;
    for (int i = only_reads; i < 3 && fd < 0; i++)
        fd = openat(directory, path, modes[i] | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd;
}

static int reopen(uint32_t mark, bool is_flock) {
    DIR *open_files = opendir("/proc/self/fd");
    if (!open_files)
        return -1;
    int fd = -1;
    for (struct dirent *entry; fd < 0 && (entry = readdir(open_files));)
        if (has_mark(atoi(entry->d_name), mark))
            fd = open_widely(dirfd(open_files), entry->d_name, is_flock);
    closedir(open_files);
    errno = ENOLCK;
    return fd;
}

int locks_open(const char *path, uint32_t mark, bool is_flock) {
    int fd = open_widely(AT_FDCWD, path, is_flock);
    if (fd >= 0 && has_mark(fd, mark))
        return fd;
    if (fd >= 0)
        close(fd);
    return reopen(mark, is_flock);
}

int locks_apply(enum aside verb, const int64_t *given, int64_t *rival) {
    struct flock lock = {.l_type = given[1], .l_start = given[2], .l_len = given[3]};
    int whole = lock.l_type == F_RDLCK ? LOCK_SH : lock.l_type == F_WRLCK ? LOCK_EX : LOCK_UN;
    if (verb == ASIDE_FLOCK)
        return flock(given[0], whole | LOCK_NB);
    int done = fcntl(given[0], verb == ASIDE_PROBE ? F_OFD_GETLK : F_OFD_SETLK, &lock);
    rival[0] = lock.l_type;
    rival[1] = lock.l_start;
    rival[2] = lock.l_len;
    return done;
}
