/* Wraps the calls that open a file by its path. */
#undef _FORTIFY_SOURCE /* It would define open() inline. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../lib/base/view_control.h"
#include "hook.h"
#include "output.h"
#include "paths.h"

/* Programs that were built with _FORTIFY_SOURCE call these. */
int __open_2(const char *path, int flags), __open64_2(const char *path, int flags);
int __openat_2(int folder, const char *path, int flags), __openat64_2(int folder, const char *path, int flags);

/* An open that waits for no partner may be over before the view has noticed it (viewfs/pipes.c). */
static void check_named_pipe(int fd) {
    struct statx status;
    int former = errno;
    if (active_hook && active_hook->keeper &&
        syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
        S_ISFIFO(status.stx_mode))
        syscall(SYS_getxattr, VIEW_CONTROL, VIEW_CHECK_PIPE, NULL, 0);
    errno = former;
}

static int uses_of(int flags) {
    if (flags & (O_DIRECTORY | O_PATH)) return USE_LOOK;
    return flags & (O_WRONLY | O_RDWR | O_CREAT) ? USE_WRITE : USE_READ;
}

/* Returns whether the file may stay open. Through /dev/stdout it may be a log. */
static bool on_opened(int fd, int folder, const char *path, int flags) {
    if (objects_after(folder, path, uses_of(flags) | OPENS, fd) || fd < 0) return false;
    procfs_on_opened(fd, path);
    if (flags & (O_RDWR | O_NONBLOCK)) check_named_pipe(fd);
    if (flags & O_ACCMODE && (!strncmp(path, "/dev/", 5) || !strncmp(path, "/proc/", 6))) output_note_copy();
    return true;
}

#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })

#define OPEN(name, parameters, folder, flags, ...)                                                 \
    WRAPPER(int, name, parameters) {                                                               \
        int fd = objects_before(folder, path, uses_of(flags)) ? -1 : WRAPPED(name)(__VA_ARGS__);   \
        if (on_opened(fd, folder, path, flags)) return fd;                                         \
        if (fd >= 0) close(fd);                                                                    \
        return -1;                                                                                 \
    }

OPEN(open, (const char *path, int flags, ...), AT_FDCWD, flags, path, flags, MODE_AFTER(flags))
OPEN(open64, (const char *path, int flags, ...), AT_FDCWD, flags, path, flags, MODE_AFTER(flags))
OPEN(openat, (int folder, const char *path, int flags, ...), folder, flags, folder, path, flags, MODE_AFTER(flags))
OPEN(openat64, (int folder, const char *path, int flags, ...), folder, flags, folder, path, flags, MODE_AFTER(flags))
OPEN(__open_2, (const char *path, int flags), AT_FDCWD, flags, path, flags)
OPEN(__open64_2, (const char *path, int flags), AT_FDCWD, flags, path, flags)
OPEN(__openat_2, (int folder, const char *path, int flags), folder, flags, folder, path, flags)
OPEN(__openat64_2, (int folder, const char *path, int flags), folder, flags, folder, path, flags)
OPEN(creat, (const char *path, mode_t mode), AT_FDCWD, O_WRONLY, path, mode)
OPEN(creat64, (const char *path, mode_t mode), AT_FDCWD, O_WRONLY, path, mode)

static int flags_of(const char *mode) { return strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY; }

#define OPEN_STREAM(name, parameters, ...)                                                        \
    WRAPPER(FILE *, name, parameters) {                                                            \
        FILE *file = objects_before(AT_FDCWD, path, uses_of(flags_of(mode))) ? NULL : WRAPPED(name)(__VA_ARGS__); \
        if (!path || on_opened(file ? fileno(file) : -1, AT_FDCWD, path, flags_of(mode))) return file; \
        if (file) fclose(file);                                                                    \
        return NULL;                                                                               \
    }

OPEN_STREAM(fopen, (const char *path, const char *mode), path, mode)
OPEN_STREAM(fopen64, (const char *path, const char *mode), path, mode)
OPEN_STREAM(freopen, (const char *path, const char *mode, FILE *old), path, mode, old)
OPEN_STREAM(freopen64, (const char *path, const char *mode, FILE *old), path, mode, old)
