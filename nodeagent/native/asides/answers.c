/* Preloaded into sftp-server on the master, with the job owner's rights, to answer asides. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "aside.h"
#include "locks.h"
#include "mark.h"
#include "software.h"
#include "watch.h"

/* A second change within one tick of the file system's clock would leave the times as they are. */
static bool has_settled(const struct stat *status) {
    struct timespec now, changed = status->st_ctim;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = now.tv_sec - changed.tv_sec + (now.tv_nsec - changed.tv_nsec) / 1e9;
    return age > (changed.tv_nsec ? 0.02 : 2);
}

static int find_facts(const char *path, int64_t facts[FACTS]) {
    struct stat status;
    facts[FACT_WATCHED] = watch_software(path); /* First, so that no change falls between. */
    if (lstat(path, &status) < 0)
        return -1;
    facts[FACT_READABLE] = !S_ISLNK(status.st_mode) && access(path, R_OK) == 0;
    facts[FACT_VERSION] = has_settled(&status) ? software_version(&status) : 0;
    facts[FACT_WATCHED] &= facts[FACT_VERSION] != 0;
    facts[FACT_MARK] = S_ISREG(status.st_mode) ? mark_of(AT_FDCWD, path, &status) : 0;
    facts[FACT_MODE] = status.st_mode;
    /* The node sees all of the master's file systems as one device. */
    facts[FACT_INODE] = status.st_ino ^ software_digest(0, &status.st_dev, sizeof status.st_dev)
                                            << 48 >> 1;
    facts[FACT_LINKS] = status.st_nlink;
    facts[FACT_UID] = status.st_uid;
    facts[FACT_GID] = status.st_gid;
    facts[FACT_SIZE] = status.st_size;
    facts[FACT_BLOCKS] = status.st_blocks;
    const struct timespec times[] = {status.st_atim, status.st_mtim, status.st_ctim};
    for (int i = 0; i < 3; i++) {
        facts[FACT_TIMES + 2 * i] = times[i].tv_sec;
        facts[FACT_TIMES + 2 * i + 1] = times[i].tv_nsec;
    }
    return 0;
}

static int find_digest(const char *path, int64_t *digest) {
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    *digest = software_digest_file(fd);
    return close(fd);
}

static int rename_joined(const char *paths, size_t first_length, unsigned flags) {
    char *from = strndup(paths, first_length);
    int done = from ? renameat2(AT_FDCWD, from, AT_FDCWD, paths + strlen(from), flags) : -1;
    free(from);
    return done;
}

static int carry_out(enum aside verb, const int64_t *given, const char *path, int64_t *facts) {
    const struct timespec times[] = {{given[0], given[1]}, {given[2], given[3]}};
    switch (verb) {
    case ASIDE_ACCESS:
        return access(path, given[0]);
    case ASIDE_CHANGES:
        facts[FACT_VALUE] = watch_changes();
        return 0;
    case ASIDE_DIGEST:
        return find_digest(path, &facts[FACT_VALUE]);
    case ASIDE_DROP:
        return close(given[0]);
    case ASIDE_FACTS:
        return find_facts(path, facts);
    case ASIDE_FLOCK:
    case ASIDE_LOCK:
    case ASIDE_PROBE:
        return locks_apply(verb, given, facts + FACT_VALUE);
    case ASIDE_HOLD:
        return facts[FACT_VALUE] = locks_open(path, given[0], given[1]);
    case ASIDE_MKNOD:
        return mknod(path, given[0], 0);
    case ASIDE_OWNER:
        return lchown(path, given[0], given[1]);
    case ASIDE_RENAME:
        return rename_joined(path, given[1], given[0]);
    case ASIDE_TIMES:
        return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
    }
    errno = ENOSYS;
    return -1;
}

__attribute__((visibility("default"))) ssize_t readlink(const char *path, char *text, size_t room) {
    size_t prefix = strlen(ASIDE_PREFIX);
    if (strncmp(path, ASIDE_PREFIX, prefix) != 0 || !path[prefix])
        return readlinkat(AT_FDCWD, path, text, room);
    int64_t given[ASIDE_ARGUMENTS], facts[FACTS] = {0};
    char *rest = (char *)path + prefix + 1;
    for (int i = 0; i < ASIDE_ARGUMENTS; i++)
        given[i] = strtoll(rest, &rest, 10);
    if (carry_out(path[prefix], given, rest + (*rest == ' '), facts) < 0)
        facts[FACT_ERROR] = errno;
    size_t length = 0;
    for (int i = 0; i < FACTS && length < room; i++)
        length += snprintf(text + length, room - length, "%" PRId64 " ", facts[i]);
    return length < room ? length : room;
}

/* What readlink() becomes in a server that was built with _FORTIFY_SOURCE. */
__attribute__((visibility("default"))) ssize_t __readlink_chk(const char *path, char *text,
                                                              size_t room, size_t size) {
    return readlink(path, text, room < size ? room : size);
}
