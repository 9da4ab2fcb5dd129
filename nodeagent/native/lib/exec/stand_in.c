#include "stand_in.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* fstat() would ask the master about a file of the view. */
static bool describe(int fd, struct statx *status) {
    unsigned wanted = STATX_TYPE | STATX_MODE | STATX_NLINK | STATX_INO | STATX_SIZE;
    return syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, status) == 0 &&
           ((status->stx_mode & ~STAND_IN_BUSY) == (S_IFIFO | STAND_IN_MODE) ||
            (status->stx_mode == (S_IFREG | STAND_IN_MODE) && !status->stx_nlink));
}

bool is_stand_in(int fd) {
    struct statx status;
    int former = errno;
    bool found = describe(fd, &status);
    errno = former;
    return found;
}

struct extent {
    uint64_t inode, size;
};

/* The keeper marks a pipe before it reads it, so bytes that this count has missed show in the mode. */
static bool is_under_way(int fd, struct extent *flushed) {
    struct statx status;
    int waiting = 0;
    if (syscall(SYS_ioctl, fd, FIONREAD, &waiting) < 0 || !describe(fd, &status)) return false;
    if (S_ISFIFO(status.stx_mode)) return waiting || status.stx_mode & STAND_IN_BUSY;
    bool has_grown = status.stx_size && (flushed->inode != status.stx_ino || flushed->size != status.stx_size);
    *flushed = (struct extent){status.stx_ino, status.stx_size};
    return has_grown;
}

void stand_in_flush(const struct hook_environment *hook) {
    static __thread __attribute__((tls_model("initial-exec"))) struct extent flushed[2];
    if (!hook || !hook->keeper) return;
    int former = errno;
    bool has_output = is_under_way(STDOUT_FILENO, &flushed[0]);
    if (is_under_way(STDERR_FILENO, &flushed[1]) || has_output)
        keeper_call(hook, &(struct keeper_call){.kind = CALL_FLUSH});
    errno = former;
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
    bool is_remote = describe(fd, &status);
    call->fd = fd;
    call->inode = is_remote ? status.stx_ino : 0;
    int error = is_remote ? lock_on_both(hook, fd, call) : lock_here(fd, call);
    errno = former;
    return error;
}
