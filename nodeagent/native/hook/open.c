/* Wraps the calls that open a file by its path, for the two folders that are each host's own. */
#undef _FORTIFY_SOURCE /* It would define open() inline. */
#include "open.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "hook.h"

static int on_opened(int fd, const char *path, int flags) {
    if (shared_memory_is_elsewhere(path, fd >= 0, flags & O_CREAT)) {
        if (fd >= 0) close(fd);
        return -1;
    }
    if (fd >= 0) procfs_on_opened(fd, path);
    return fd;
}

/* The program may be linked with a library that wraps these too, so they go on to the next one. */
#define ORIGINAL(function)                                                                         \
    ({                                                                                             \
        static __typeof__(&function) next;                                                         \
        next ?: (next = dlsym(RTLD_NEXT, #function));                                              \
    })

#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })

EXPORTED int open(const char *path, int flags, ...) {
    return on_opened(ORIGINAL(open)(path, flags, MODE_AFTER(flags)), path, flags);
}

EXPORTED int open64(const char *path, int flags, ...) {
    return on_opened(ORIGINAL(open64)(path, flags, MODE_AFTER(flags)), path, flags);
}

EXPORTED int openat(int folder, const char *path, int flags, ...) {
    return on_opened(ORIGINAL(openat)(folder, path, flags, MODE_AFTER(flags)), path, flags);
}

EXPORTED int openat64(int folder, const char *path, int flags, ...) {
    return on_opened(ORIGINAL(openat64)(folder, path, flags, MODE_AFTER(flags)), path, flags);
}

static FILE *on_stream_opened(FILE *file, const char *path, const char *mode) {
    if (shared_memory_is_elsewhere(path, file, file && *mode != 'r')) {
        if (file) fclose(file);
        return NULL;
    }
    if (file) procfs_on_opened(fileno(file), path);
    return file;
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
    return on_stream_opened(ORIGINAL(fopen)(path, mode), path, mode);
}

EXPORTED FILE *fopen64(const char *path, const char *mode) {
    return on_stream_opened(ORIGINAL(fopen64)(path, mode), path, mode);
}
