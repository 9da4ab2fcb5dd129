/* Another process may learn from a write, a message or a close that a program has got so far, and
 * then read its log. So the output goes first. paths.c does the same for the calls that take a path. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hook.h"
#include "output.h"

/* Signal handlers call these, where dlsym is not safe. Unlike raw calls, they can be cancelled. */
ssize_t __write(int fd, const void *bytes, size_t size);
int __close(int fd);
int __dup2(int old, int new);
int _IO_fflush(FILE *file); /* dlsym would also clear what dlerror() has yet to tell. */

static bool close_is_awaited;

void note_awaited_close(void) { close_is_awaited = true; }

WRAPPER(ssize_t, write, (int fd, const void *bytes, size_t size)) {
    output_before_write(active_hook, fd);
    ssize_t appended = output_append(active_hook, fd, &(struct iovec){(void *)bytes, size}, 1);
    return appended ?: WRAPPED_IF_SANITIZED(write, __write)(fd, bytes, size);
}

WRAPPER(ssize_t, writev, (int fd, const struct iovec *parts, int count)) {
    output_before_write(active_hook, fd);
    return (ssize_t)output_append(active_hook, fd, parts, count) ?: WRAPPED(writev)(fd, parts, count);
}

WRAPPER(int, fflush, (FILE *file)) {
    if (file && __fpending(file)) output_before_write(active_hook, file->_fileno);
    return _IO_fflush(file);
}

WRAPPER(ssize_t, send, (int fd, const void *bytes, size_t size, int how)) {
    output_flush(active_hook);
    return WRAPPED(send)(fd, bytes, size, how);
}

WRAPPER(int, shutdown, (int fd, int how)) {
    output_flush_logs(active_hook);
    return (int)syscall(SYS_shutdown, fd, how);
}

/* A log that has been closed can no longer be looked at. */
static void before_close(int fd) {
    if (close_is_awaited || output_may_be_log(active_hook, fd)) output_flush_logs(active_hook);
}

WRAPPER(int, close, (int fd)) { return before_close(fd), WRAPPED_IF_SANITIZED(close, __close)(fd); }

static int on_copied(int fd) { return output_note_copy(), fd; }

static int raw_dup(int fd) { return (int)syscall(SYS_dup, fd); }
static int raw_dup3(int old, int new, int flags) { return (int)syscall(SYS_dup3, old, new, flags); }

WRAPPER(int, dup, (int fd)) { return on_copied(WRAPPED_IF_SANITIZED(dup, raw_dup)(fd)); }

WRAPPER(int, dup2, (int old, int new)) {
    return before_close(new), on_copied(WRAPPED_IF_SANITIZED(dup2, __dup2)(old, new));
}

WRAPPER(int, dup3, (int old, int new, int flags)) {
    return before_close(new), on_copied(WRAPPED_IF_SANITIZED(dup3, raw_dup3)(old, new, flags));
}

/* The calls by or after which bytes may be overwritten, unless they only ask where the offset is. */
#define REWRITES(type, name, parameters, fd, may, ...)                                             \
    WRAPPER(type, name, parameters) {                                                              \
        type result = WRAPPED(name)(__VA_ARGS__);                                                  \
        if (may) output_note_rewrite(active_hook, fd);                                             \
        return result;                                                                             \
    }

#define SEEKS (offset || from == SEEK_SET)

#ifdef __LP64__
WRAPPER(off_t, lseek, (int fd, off_t offset, int from)) {
    off_t result = syscall(SYS_lseek, fd, offset, from);
    if (SEEKS) output_note_rewrite(active_hook, fd);
    return result;
}

EXPORTED off_t lseek64(int fd, off_t offset, int from) __attribute__((alias("lseek")));
REWRITES(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), fd, true, fd, bytes, size, at)
#endif
REWRITES(ssize_t, pwrite64, (int fd, const void *bytes, size_t size, off64_t at), fd, true, fd, bytes, size, at)
REWRITES(int, ftruncate, (int fd, off_t length), fd, true, fd, length)
REWRITES(int, ftruncate64, (int fd, off64_t length), fd, true, fd, length)
REWRITES(int, fseek, (FILE *file, long offset, int from), file->_fileno, SEEKS, file, offset, from)
REWRITES(int, fseeko, (FILE *file, off_t offset, int from), file->_fileno, SEEKS, file, offset, from)
REWRITES(int, fseeko64, (FILE *file, off64_t offset, int from), file->_fileno, SEEKS, file, offset, from)

WRAPPER(void, rewind, (FILE *file)) {
    WRAPPED(rewind)(file);
    output_note_rewrite(active_hook, file->_fileno);
}
