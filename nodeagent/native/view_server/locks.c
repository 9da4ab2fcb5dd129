/* Takes programs' locks on the master, where they meet those of every other host and job.

   flock() belongs to an open file, and so goes on the handle. An fcntl() lock belongs to an owner,
   which is a process on the node. Each owner gets a descriptor of its own for the file, with open
   file description locks: those exclude each other although this one process holds them all.

   An NFS client's flock() reaches its server as an fcntl() lock on the whole file. So in a tree that
   this host exports, flock() takes that too, and holds against work that uses a node's mount. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "server.h"

struct lock_owner {
    struct lock_owner *next;
    uint64_t number;
    const struct handle *handle; /* That it locked through last. */
    int fd, pid;
};

struct waiter {
    struct task task;
    struct waiter *next;
    struct view_request request;
    struct flock range;
    int fd, nfs_lock_fd, error;
    bool is_cancelled;
};

static struct waiter *waiters;

static struct lock_owner **find_owner(struct node *node, uint64_t number) {
    struct lock_owner **at = &node->lock_owners;
    while (*at && (*at)->number != number)
        at = &(*at)->next;
    return at;
}

/* The owner may lock through another handle later, so the descriptor is for both reading and
   writing if it can be. But a file that is open for writing cannot be executed. */
static int open_for_locks(const struct handle *handle) {
    if (handle->node->turn)
        return open(fd_path(handle->node->turn->stand_in).text, O_RDWR | O_CLOEXEC);
    struct fd_path path = fd_path(handle->fd);
    int fd = handle->opened.st_mode & 0111 ? -1 : open(path.text, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        fd = open(path.text, (fcntl(handle->fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
    return fd < 0 ? fcntl(handle->fd, F_DUPFD_CLOEXEC, 0) : fd;
}

static struct lock_owner *owner_for(const struct call *call, int pid) {
    struct lock_owner **at = find_owner(call->handle->node, call->request.other);
    if (!*at) {
        int fd = open_for_locks(call->handle);
        if (fd < 0)
            return NULL;
        *at = allocate(sizeof **at);
        **at = (struct lock_owner){.number = call->request.other, .fd = fd};
    }
    (*at)->handle = call->handle;
    (*at)->pid = pid;
    return *at;
}

/* An owner stays while one of its threads waits, or the lock that it gets would be lost. */
static struct lock_owner **drop(struct lock_owner **at) {
    struct lock_owner *owner = *at;
    fcntl(owner->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    for (const struct waiter *waiter = waiters; waiter; waiter = waiter->next)
        if (waiter->request.other == owner->number &&
            handle_numbered(waiter->request.handle) == owner->handle)
            return &owner->next;
    *at = owner->next;
    close(owner->fd);
    free(owner);
    return at;
}

int on_drop_locks(struct call *call) {
    struct lock_owner **at = find_owner(call->node, call->request.other);
    if (*at)
        drop(at);
    return 0;
}

void locks_close(struct handle *handle) {
    close_scoped(&handle->nfs_lock_fd);
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next)
        if (waiter->request.handle == handle->by_number.key)
            waiter->is_cancelled = true, waiter->request.handle = 0;
    for (struct lock_owner **at = &handle->node->lock_owners; *at;)
        at = (*at)->handle == handle ? drop(at) : &(*at)->next;
}

static int try_lock(int fd, int nfs_lock_fd, uint32_t flags, struct flock *range) {
    int type = range->l_type, waits = flags & LOCK_WAITS;
    if (!(flags & LOCK_IS_FLOCK))
        return error_of(fcntl(fd, waits ? F_OFD_SETLKW : F_OFD_SETLK, range));
    int operation = type == F_RDLCK ? LOCK_SH : type == F_WRLCK ? LOCK_EX : LOCK_UN;
    int error = error_of(flock(fd, operation | (waits ? 0 : LOCK_NB)));
    if (error || nfs_lock_fd < 0) {
        /* A lock that cannot be converted is lost, and two waiters must not hold each other up. */
        if (nfs_lock_fd >= 0)
            fcntl(nfs_lock_fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
        return error;
    }
    error = try_lock(nfs_lock_fd, -1, waits, &(struct flock){.l_type = type});
    if (error != EAGAIN && error != EINTR)
        return 0;
    flock(fd, LOCK_UN);
    fcntl(nfs_lock_fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    return error;
}

static void await_lock(struct task *task) {
    struct waiter *waiter = (struct waiter *)task;
    waiter->error = try_lock(waiter->fd, waiter->nfs_lock_fd, waiter->request.flags, &waiter->range);
}

static void finish_waiting(struct task *task) {
    struct waiter *waiter = (struct waiter *)task, **at = &waiters;
    while (*at != waiter)
        at = &(*at)->next;
    *at = waiter->next;
    watches_drain(NULL);
    unwatched_send_changes();
    struct handle *handle = handle_numbered(waiter->request.handle);
    if (handle)
        send_attributes(handle->node, handle->fd, 0);
    send_reply(waiter->request.id, (struct view_reply){.error = waiter->error}, NULL, 0);
    close(waiter->fd);
    close_scoped(&waiter->nfs_lock_fd);
    free(waiter);
}

static void do_nothing(int signal) { (void)signal; }

static int start_waiting(const struct call *call, int fd, struct flock range) {
    struct waiter *waiter = allocate(sizeof *waiter);
    *waiter =
        (struct waiter){{await_lock, finish_waiting, 0}, waiters, call->request, range, .fd = -1};
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    waiter->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    waiter->nfs_lock_fd = fcntl(call->handle->nfs_lock_fd, F_DUPFD_CLOEXEC, 0);
    if (waiter->fd >= 0 && background_start(&waiter->task)) {
        waiters = waiter;
        return REPLY_LATER;
    }
    close_scoped(&waiter->fd);
    close_scoped(&waiter->nfs_lock_fd);
    free(waiter);
    return ENOLCK;
}

static bool take_range(const struct call *call, struct view_lock *lock, struct flock *range) {
    if (call->length != sizeof *lock)
        return false;
    memcpy(lock, call->data, sizeof *lock);
    *range = (struct flock){.l_type = lock->type, .l_start = lock->start, .l_len = lock->length};
    return true;
}

int on_lock(struct call *call) {
    struct view_lock lock;
    struct flock range;
    uint32_t flags = call->request.flags;
    if (!take_range(call, &lock, &range))
        return EINVAL;
    struct handle *handle = call->handle;
    int error = flags & LOCK_IS_FLOCK ? 0 : turn_take(call);
    if (error)
        return error;
    if (flags & LOCK_IS_FLOCK && handle->nfs_lock_fd < 0 && S_ISREG(handle->node->key.type) &&
        is_exported(handle))
        handle->nfs_lock_fd = open_for_locks(handle);
    const struct lock_owner *owner = flags & LOCK_IS_FLOCK ? NULL : owner_for(call, lock.pid);
    if (!owner && !(flags & LOCK_IS_FLOCK))
        return ENOLCK;
    int fd = owner ? owner->fd : call->handle->fd;
    error = try_lock(fd, handle->nfs_lock_fd, flags & ~LOCK_WAITS, &range);
    if (error == EAGAIN && flags & LOCK_WAITS)
        return start_waiting(call, fd, range);
    watches_drain(NULL); /* All that the last holder did comes before the reply. */
    if (!error && lock.type != F_UNLCK && !handle->node->turn)
        unwatched_send_changes();
    send_attributes(call->handle->node, call->handle->fd, 0);
    return error;
}

/* The kernel names no process for an open file description lock. But its holder is the one owner
   whom it does not hinder. A holder on another host has no pid that would mean anything there. */
static int holder_of(const struct node *node, const struct flock *found) {
    for (const struct lock_owner *owner = node->lock_owners; owner; owner = owner->next) {
        struct flock range = {.l_type = F_WRLCK, .l_start = found->l_start, .l_len = found->l_len};
        if (fcntl(owner->fd, F_OFD_GETLK, &range) == 0 && range.l_type == F_UNLCK)
            return owner->pid;
    }
    return 0;
}

int on_test_lock(struct call *call) {
    struct view_lock lock;
    struct flock range;
    struct node *node = call->handle->node;
    const struct lock_owner *owner = *find_owner(node, call->request.other);
    if (!take_range(call, &lock, &range))
        return EINVAL;
    int error = turn_take(call);
    if (error)
        return error;
    int fd = owner ? owner->fd : node->turn ? node->turn->stand_in : call->handle->fd;
    if (fcntl(fd, F_OFD_GETLK, &range) < 0)
        return errno;
    lock = (struct view_lock){range.l_start, range.l_len, range.l_type, 0};
    lock.pid = range.l_type == F_UNLCK ? 0 : holder_of(node, &range);
    buffer_add(call->answer, &lock, sizeof lock);
    return 0;
}

int on_cancel(struct call *call) {
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next)
        waiter->is_cancelled |= waiter->request.id == call->request.other;
    return 0;
}

/* A signal that comes before the thread has entered its call is lost, so it is repeated. */
bool locks_interrupt_cancelled(void) {
    bool any = false;
    for (const struct waiter *waiter = waiters; waiter; waiter = waiter->next) {
        if (waiter->is_cancelled)
            pthread_kill(waiter->task.thread, SIGUSR1);
        any |= waiter->is_cancelled;
    }
    return any;
}
