/* Wraps the calls that open a file by its path, for those that would show which host this is. */
#undef _FORTIFY_SOURCE /* It would define open() inline. */
#include "open.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../lib/base/view_control.h"
#include "hook.h"
#include "stand_in.h"

enum { WRITING = O_WRONLY | O_RDWR | O_CREAT };

/* As in output_order.c. */
static void before_opening(bool writes) {
    if (writes) stand_in_flush(active_hook);
}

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

static int on_opened(int fd, const char *path, int flags) {
    if (shared_memory_is_elsewhere(path, fd >= 0, flags & O_CREAT) ||
        file_is_unshared(path, fd >= 0, flags & WRITING) ||
        (fd >= 0 && flags & O_CREAT && pid_file_is_shared(fd, path))) {
        if (fd >= 0) close(fd);
        return -1;
    }
    if (fd >= 0) procfs_on_opened(fd, path);
    if (fd >= 0 && flags & (O_RDWR | O_NONBLOCK)) check_named_pipe(fd);
    return fd;
}

#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })

EXPORTED int open(const char *path, int flags, ...) {
    before_opening(flags & WRITING);
    return on_opened(WRAPPED(open)(path, flags, MODE_AFTER(flags)), path, flags);
}

EXPORTED int open64(const char *path, int flags, ...) {
    before_opening(flags & WRITING);
    return on_opened(WRAPPED(open64)(path, flags, MODE_AFTER(flags)), path, flags);
}

EXPORTED int openat(int folder, const char *path, int flags, ...) {
    before_opening(flags & WRITING);
    return on_opened(WRAPPED(openat)(folder, path, flags, MODE_AFTER(flags)), path, flags);
}

EXPORTED int openat64(int folder, const char *path, int flags, ...) {
    before_opening(flags & WRITING);
    return on_opened(WRAPPED(openat64)(folder, path, flags, MODE_AFTER(flags)), path, flags);
}

static FILE *on_stream_opened(FILE *file, const char *path, const char *mode) {
    if (shared_memory_is_elsewhere(path, file, file && *mode != 'r') ||
        file_is_unshared(path, file, *mode != 'r' || strchr(mode, '+')) ||
        (file && *mode != 'r' && pid_file_is_shared(fileno(file), path))) {
        if (file) fclose(file);
        return NULL;
    }
    if (file) procfs_on_opened(fileno(file), path);
    if (file && strchr(mode, '+')) check_named_pipe(fileno(file));
    return file;
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
    before_opening(*mode != 'r' || strchr(mode, '+'));
    return on_stream_opened(WRAPPED(fopen)(path, mode), path, mode);
}

EXPORTED FILE *fopen64(const char *path, const char *mode) {
    before_opening(*mode != 'r' || strchr(mode, '+'));
    return on_stream_opened(WRAPPED(fopen64)(path, mode), path, mode);
}
