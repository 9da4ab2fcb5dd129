/* Wraps the calls that open a file by its path, for those that would show which host this is. */
#undef _FORTIFY_SOURCE /* It would define open() inline. */
#include "open.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hook.h"
#include "stand_in.h"

enum { WRITING = O_WRONLY | O_RDWR | O_CREAT };

/* As in output_order.c. */
static void before_opening(bool writes) {
    if (writes) stand_in_flush(active_hook);
}

static int on_opened(int fd, const char *path, int flags) {
    if (shared_memory_is_elsewhere(path, fd >= 0, flags & O_CREAT) ||
        (fd >= 0 && flags & O_CREAT && pid_file_is_shared(fd, path))) {
        if (fd >= 0) close(fd);
        return -1;
    }
    if (fd >= 0) procfs_on_opened(fd, path);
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
        (file && *mode != 'r' && pid_file_is_shared(fileno(file), path))) {
        if (file) fclose(file);
        return NULL;
    }
    if (file) procfs_on_opened(fileno(file), path);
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
