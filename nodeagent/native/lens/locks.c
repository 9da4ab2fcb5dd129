/* Takes flock and fcntl locks on the master, so that they hold among all hosts.

   libfuse gives a module no fcntl locks, and has too few threads to let requests wait. So kernel.c
   hands these requests over as they are, and each gets a thread of its own. sftp-server must never
   block, so a request that waits tries again and again. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "lens.h"

enum { FIRST_PAUSE_MICROSECONDS = 500, LONGEST_PAUSE_MICROSECONDS = 32000 };

/* A descriptor on the master, with one owner's locks on one file. */
struct holder {
    struct holder *next, *previous; /* As insque() wants them. */
    uint32_t mark;
    uint64_t owner, handle; /* The handle is that of the latest request. */
    bool is_flock;
    int64_t fd;
};

struct wish {
    struct wish *next, *previous;
    struct fuse_in_header header;
    struct fuse_lk_in in;
    uint32_t mark;
    atomic_bool interrupted;
};

/* The first is held while the master answers, which keeps the requests of a holder in order. */
static pthread_mutex_t holders_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t wishes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct holder holders;
static struct wish wishes;

static int find_holder(const struct wish *wish, struct holder **found) {
    struct holder wanted = {.mark = wish->mark,
                            .owner = wish->in.owner,
                            .is_flock = wish->in.lk_flags & FUSE_LK_FLOCK};
    for (*found = holders.next; *found; *found = (*found)->next)
        if ((*found)->mark == wanted.mark && (*found)->owner == wanted.owner &&
            (*found)->is_flock == wanted.is_flock)
            return 0;
    char *path = files_path(&(struct fuse_file_info){.fh = wish->in.fh});
    const int64_t given[ASIDE_ARGUMENTS] = {wish->mark, wanted.is_flock};
    *found = malloc(sizeof **found);
    int error = path && *found ? master_ask(ASIDE_HOLD, path, given, &wanted.fd) : -ENOLCK;
    free(path);
    if (error) {
        free(*found);
        return error;
    }
    **found = wanted;
    insque(*found, &holders);
    return 0;
}

static int try_once(const struct wish *wish, int64_t answer[FACTS]) {
    const struct fuse_file_lock *lock = &wish->in.lk;
    struct holder *holder;
    pthread_mutex_lock(&holders_lock);
    int error = find_holder(wish, &holder);
    if (!error) {
        enum aside verb = wish->header.opcode == FUSE_GETLK ? ASIDE_PROBE
                          : holder->is_flock                ? ASIDE_FLOCK
                                                            : ASIDE_LOCK;
        int64_t length = lock->end == INT64_MAX ? 0 : lock->end - lock->start + 1;
        const int64_t given[] = {holder->fd, lock->type, lock->start, length};
        holder->handle = wish->in.fh;
        error = master_exchange(verb, "", given, answer);
    }
    pthread_mutex_unlock(&holders_lock);
    return error;
}

static int try_while_wanted(const struct wish *wish, int64_t answer[FACTS]) {
    for (int pause = FIRST_PAUSE_MICROSECONDS;;) {
        int error = try_once(wish, answer);
        if (error != -EAGAIN || wish->header.opcode != FUSE_SETLKW)
            return error;
        if (wish->interrupted)
            return -EINTR;
        usleep(pause);
        pause *= pause < LONGEST_PAUSE_MICROSECONDS ? 2 : 1;
    }
}

static void forget(struct wish *wish) {
    pthread_mutex_lock(&wishes_lock);
    remque(wish);
    pthread_mutex_unlock(&wishes_lock);
    free(wish);
}

static void *fulfil(void *argument) {
    struct wish *wish = argument;
    int64_t answer[FACTS] = {0}, *rival = answer + FACT_VALUE;
    int error = try_while_wanted(wish, answer);
    bool probes = wish->header.opcode == FUSE_GETLK;
    if (!error && !probes && wish->in.lk.type != F_UNLCK) { /* The last holder may have written. */
        master_forget_readahead();
        kernel_drop_pages(wish->header.nodeid, wish->mark);
    }
    struct fuse_lk_out out = {{.type = rival[0],
                               .start = rival[1],
                               .end = rival[2] ? rival[1] + rival[2] - 1 : INT64_MAX}};
    kernel_tell(wish->header.unique, error, &out, probes && !error ? sizeof out : 0);
    forget(wish);
    return NULL;
}

void locks_request(const struct fuse_in_header *header, uint32_t mark) {
    struct wish *wish = malloc(sizeof *wish);
    pthread_t thread;
    if (!wish)
        return kernel_tell(header->unique, -ENOLCK, NULL, 0);
    *wish = (struct wish){.header = *header, .in = *(struct fuse_lk_in *)(header + 1), .mark = mark};
    pthread_mutex_lock(&wishes_lock);
    insque(wish, &wishes);
    pthread_mutex_unlock(&wishes_lock);
    if (pthread_create(&thread, NULL, fulfil, wish) == 0) {
        pthread_detach(thread);
    } else {
        forget(wish);
        kernel_tell(header->unique, -ENOLCK, NULL, 0);
    }
}

bool locks_interrupt(uint64_t unique) {
    pthread_mutex_lock(&wishes_lock);
    struct wish *wish = wishes.next;
    while (wish && wish->header.unique != unique)
        wish = wish->next;
    if (wish)
        wish->interrupted = true;
    pthread_mutex_unlock(&wishes_lock);
    return wish;
}

static void drop(uint32_t mark, const uint64_t *owner, uint64_t handle) {
    pthread_mutex_lock(&holders_lock);
    for (struct holder *holder = holders.next, *next; holder; holder = next) {
        next = holder->next;
        if (owner ? holder->mark == mark && holder->owner == *owner && !holder->is_flock
                  : holder->handle == handle) {
            master_ask(ASIDE_DROP, "", (int64_t[ASIDE_ARGUMENTS]){holder->fd}, NULL);
            remque(holder);
            free(holder);
        }
    }
    pthread_mutex_unlock(&holders_lock);
}

void locks_flush(opened file) { drop(kernel_mark(), &file->lock_owner, 0); }

void locks_release(opened file) { drop(0, NULL, file->fh); }
