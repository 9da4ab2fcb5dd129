#include "output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

enum { DESCRIPTORS = 256 };

/* By descriptor. */
static struct log {
    uint64_t inode;
    uint64_t flushed; /* A replica's version at the last flush. */
    bool is_pipe;
} logs[DESCRIPTORS];
static int logs_end;
static bool has_searched;
static pid_t owner; /* A vfork child shares all this, so its parent must search again. */

static bool is_log(int fd, struct statx *status) {
    return stand_in_describe(fd, status) && (S_ISREG(status->stx_mode) || status->stx_mode & STAND_IN_APPENDED);
}

/* One poll finds the descriptors that are open. Not inline, so that its stack is rarely needed. */
static __attribute__((noinline)) void search(void) {
    struct pollfd all[DESCRIPTORS];
    struct statx status;
    int former = errno;
    for (int fd = 0; fd < DESCRIPTORS; fd++) all[fd] = (struct pollfd){.fd = fd};
    syscall(SYS_ppoll, all, DESCRIPTORS, &(struct timespec){0}, NULL, 0);
    for (int fd = 0; fd < DESCRIPTORS; fd++) {
        if (all[fd].revents & POLLNVAL || !is_log(fd, &status) || !(fcntl(fd, F_GETFL) & O_ACCMODE)) continue;
        if (!status.stx_size) logs[fd].flushed = stand_in_version(&status);
        logs[fd].inode = status.stx_ino;
        logs[fd].is_pipe = S_ISFIFO(status.stx_mode);
        logs_end = fd < logs_end ? logs_end : fd + 1;
    }
    has_searched = !owner || owner == getpid();
    errno = former;
}

static bool has_logs(const struct hook_environment *hook) {
    if (hook && hook->keeper && !has_searched) search();
    return logs_end;
}

void output_note_process(void) { owner = getpid(); }

void output_note_copy(void) { has_searched = false; }

bool output_may_be_log(const struct hook_environment *hook, int fd) {
    return has_logs(hook) && fd >= 0 && fd < logs_end && logs[fd].inode;
}

/* The keeper marks a pipe before it reads it, so bytes that this count has missed show in the mode. */
static bool pipe_is_under_way(int fd, struct statx *status) {
    int waiting = 0;
    return syscall(SYS_ioctl, fd, FIONREAD, &waiting) == 0 && stand_in_describe(fd, status) &&
           S_ISFIFO(status->stx_mode) && (waiting || status->stx_mode & STAND_IN_BUSY);
}

static void call_for_flush(const struct hook_environment *hook) {
    keeper_call(hook, &(struct keeper_call){.kind = CALL_FLUSH});
}

/* A flush is for all of the program's output, so the first one ends the search. */
static bool flush_logs(const struct hook_environment *hook) {
    struct statx status = {0};
    for (int fd = 0; fd < logs_end; fd++) {
        struct log *log = &logs[fd];
        if (!log->inode || log->inode == status.stx_ino) continue;
        if (!(log->is_pipe ? pipe_is_under_way(fd, &status) : stand_in_describe(fd, &status))) continue;
        uint64_t version = log->is_pipe ? 0 : stand_in_version(&status);
        if (version && version == log->flushed) continue;
        call_for_flush(hook);
        log->flushed = version;
        return true;
    }
    return false;
}

void output_flush_logs(const struct hook_environment *hook) {
    int former = errno;
    if (has_logs(hook)) flush_logs(hook);
    errno = former;
}

void output_flush(const struct hook_environment *hook) {
    struct statx status;
    int former = errno;
    if (!hook || !hook->keeper) return;
    if (!(has_logs(hook) && flush_logs(hook)) &&
        (pipe_is_under_way(STDOUT_FILENO, &status) || pipe_is_under_way(STDERR_FILENO, &status)))
        call_for_flush(hook);
    errno = former;
}

void output_before_write(const struct hook_environment *hook, int fd) {
    if (has_logs(hook) && !is_stand_in(fd)) output_flush_logs(hook);
}

void output_note_rewrite(const struct hook_environment *hook, int fd) {
    struct statx status;
    if (output_may_be_log(hook, fd) && stand_in_describe(fd, &status) && status.stx_mode == (S_IFREG | STAND_IN_MODE))
        syscall(SYS_fchmod, fd, STAND_IN_MODE | STAND_IN_REWRITTEN);
    if (output_may_be_log(hook, fd)) logs[fd].flushed = 0;
}

size_t output_append(const struct hook_environment *hook, int fd, const struct iovec *parts, int count) {
    struct statx status;
    size_t length = 0;
    if (!output_may_be_log(hook, fd) || !logs[fd].is_pipe) return 0;
    for (int i = 0; i < count; i++) length += parts[i].iov_len;
    if (length < PIPE_BUF || length > KEEPER_APPEND_MAX || !is_log(fd, &status) || !S_ISFIFO(status.stx_mode))
        return 0;
    struct keeper_call call = {.kind = CALL_APPEND, .command = length, .inode = status.stx_ino};
    int former = errno, error = keeper_call_with_bytes(hook, &call, parts, count);
    errno = former;
    return error ? 0 : length;
}
