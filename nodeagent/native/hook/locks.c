/* Takes to another host the locks that the kernel would keep on this one: those on a stand-in, and
 * those on a directory of a view, since FUSE passes on flock() only for files. */
#include <errno.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../lib/base/view_control.h"
#include "hook.h"
#include "output.h"
#include "stand_in.h"

static int lock_stand_in(int fd, struct keeper_call *call) {
    static const char LINE[] =
        "bpspool: a lock on a redirected file could not be taken on the script's host; "
        "let the program open the file itself, or keep it there with --stay\n";
    static bool told;
    int error = stand_in_lock(active_hook, fd, call);
    told = told || (error == ENOLCK && write(STDERR_FILENO, LINE, sizeof LINE - 1) > 0);
    return error ? errno = error, -1 : 0;
}

/* The lock's next holder may read the log. */
static void before_lock(void) {
    note_awaited_close();
    output_flush_logs(active_hook);
}

static bool is_directory_of_view(int fd) {
    struct stat status, control;
    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode) &&
           stat(VIEW_CONTROL, &control) == 0 && status.st_dev == control.st_dev;
}

/* The node's own lock on a directory comes too, for the sake of programs here that have no hook. */
EXPORTED int flock(int fd, int operation) {
    before_lock();
    if (is_stand_in(fd))
        return lock_stand_in(fd, &(struct keeper_call){.kind = CALL_FLOCK, .command = operation & ~LOCK_NB,
                                                       .waits = !(operation & LOCK_NB)});
    int former = errno;
    bool is_remote = is_directory_of_view(fd);
    errno = former;
    int result = (int)syscall(SYS_flock, fd, operation);
    if (result < 0 || !is_remote || ioctl(fd, VIEW_FLOCK, (long)operation) == 0)
        return result;
    int error = errno;
    syscall(SYS_flock, fd, LOCK_UN);
    errno = error;
    return -1;
}

static bool is_moved_lock(int fd) { return before_lock(), active_hook && active_hook->keeper && is_stand_in(fd); }

static int control(int (*next)(int, int, ...), int fd, int command, struct flock *lock) {
    struct keeper_call call;
    if (!keeper_call_of_fcntl(&call, command) || !lock || !is_moved_lock(fd)) {
        int result = next(fd, command, lock);
        if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) output_note_copy();
        return result;
    }
    call.lock = *lock;
    int result = lock_stand_in(fd, &call);
    if (call.kind == CALL_TEST_LOCK && result == 0) *lock = call.lock;
    return result;
}

/* libc too takes the last argument for a pointer, whatever the command. */
#define FCNTL(function)                                                                            \
    EXPORTED int function(int fd, int command, ...) {                                              \
        va_list rest;                                                                              \
        va_start(rest, command);                                                                   \
        void *argument = va_arg(rest, void *);                                                     \
        va_end(rest);                                                                              \
        return control(WRAPPED(function), fd, command, argument);                                  \
    }

FCNTL(fcntl)
FCNTL(fcntl64)

static int lock_section(int fd, int command, off_t length) {
    struct keeper_call call = {.kind = command == F_TEST ? CALL_TEST_LOCK : CALL_LOCK, .waits = command == F_LOCK};
    call.lock = (struct flock){.l_type = command == F_ULOCK ? F_UNLCK : F_WRLCK, .l_whence = SEEK_CUR, .l_len = length};
    if (command < F_ULOCK || command > F_TEST) return errno = EINVAL, -1;
    int result = lock_stand_in(fd, &call);
    return result == 0 && command == F_TEST && call.lock.l_type != F_UNLCK ? errno = EACCES, -1 : result;
}

EXPORTED int lockf(int fd, int command, off_t length) {
    return is_moved_lock(fd) ? lock_section(fd, command, length) : WRAPPED(lockf)(fd, command, length);
}

EXPORTED int lockf64(int fd, int command, off64_t length) {
    return is_moved_lock(fd) ? lock_section(fd, command, length) : WRAPPED(lockf64)(fd, command, length);
}
