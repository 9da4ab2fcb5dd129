#include "stand_in.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* fstat() would ask the master about a file of the view. */
bool stand_in_describe(int fd, struct statx *status) {
    unsigned wanted = STATX_TYPE | STATX_MODE | STATX_NLINK | STATX_INO | STATX_SIZE | STATX_MTIME;
    int former = errno;
    long result = syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, status);
    errno = former;
    if (result < 0) return false;
    if (S_ISFIFO(status->stx_mode))
        return (status->stx_mode & ALLPERMS & ~(STAND_IN_BUSY | STAND_IN_APPENDED)) == STAND_IN_MODE;
    return (status->stx_mode & ~STAND_IN_REWRITTEN) == (S_IFREG | STAND_IN_MODE) && !status->stx_nlink;
}

bool is_stand_in(int fd) { return stand_in_describe(fd, &(struct statx){0}); }

uint64_t stand_in_version(const struct statx *status) {
    enum { BILLION = 1000000000, TICK_NANOSECONDS = 20000000 };
    struct timespec now;
    int64_t modified = status->stx_mtime.tv_sec * (int64_t)BILLION + status->stx_mtime.tv_nsec;
    if (!(status->stx_mode & STAND_IN_REWRITTEN)) return modified + status->stx_size + 1;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * (int64_t)BILLION + now.tv_nsec - modified > TICK_NANOSECONDS ? modified : 0;
}

static int lock_here(int fd, struct keeper_call *call) {
    long result;
    if (call->kind == CALL_FLOCK)
        result = syscall(SYS_flock, fd, call->command | (call->waits ? 0 : LOCK_NB));
    else if (call->kind == CALL_TEST_LOCK)
        result = syscall(SYS_fcntl, fd, call->is_of_description ? F_OFD_GETLK : F_GETLK, &call->lock);
    else if (call->is_of_description)
        result = syscall(SYS_fcntl, fd, call->waits ? F_OFD_SETLKW : F_OFD_SETLK, &call->lock);
    else
        result = syscall(SYS_fcntl, fd, call->waits ? F_SETLKW : F_SETLK, &call->lock);
    return result < 0 ? errno : 0;
}

/* The ghost is one owner for all of the program's processes, so the lock here keeps those apart. It
 * is taken first, and released last. */
static int lock_on_both(const struct hook_environment *hook, int fd, struct keeper_call *call) {
    struct keeper_call here = *call;
    if (call->kind == CALL_FLOCK ? call->command == LOCK_UN
                                 : call->kind == CALL_LOCK && call->lock.l_type == F_UNLCK) {
        int error = keeper_call(hook, call);
        return lock_here(fd, &here) ?: error;
    }
    int error = lock_here(fd, &here);
    if (call->kind == CALL_TEST_LOCK && !error && here.lock.l_type != F_UNLCK) {
        call->lock = here.lock;
    } else if (!error && (error = keeper_call(hook, call)) && call->kind != CALL_TEST_LOCK) {
        here.command = LOCK_UN;
        here.lock.l_type = F_UNLCK;
        lock_here(fd, &here);
    }
    return error;
}

int stand_in_lock(const struct hook_environment *hook, int fd, struct keeper_call *call) {
    struct statx status;
    int former = errno;
    bool is_remote = stand_in_describe(fd, &status);
    call->fd = fd;
    call->inode = is_remote ? status.stx_ino : 0;
    int error = is_remote ? lock_on_both(hook, fd, call) : lock_here(fd, call);
    errno = former;
    return error;
}
