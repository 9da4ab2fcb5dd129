/* Amends what libfuse and the kernel tell each other, where libfuse has no setting for one file.

   libfuse has one number for a path, whatever file is there. The kernel would then keep a replaced
   file's pages and its successor's together, and a running program would execute some of each. So
   the upper half of a number, which libfuse leaves empty, holds the file's mark.

   libfuse has one timeout for all names, which must be 0 for data. Software gets a lease here.

   The lens is preloaded so that it has read() and writev(). One thread reads a request, carries it
   out and replies. */
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lens.h"
#include "view.h"

enum { NO_FLUSH = 1 << 5 }; /* FOPEN_NOFLUSH, which older kernels ignore. */

static __thread struct {
    struct fuse_in_header header;
    uint32_t mark;
} request;

__thread struct amendment kernel_amendment;

uint32_t kernel_mark(void) { return request.mark; }

static uint32_t unmark(uint64_t *number) {
    uint32_t mark = *number >> 32;
    *number &= UINT32_MAX;
    return mark;
}

static void amend_request(struct fuse_in_header *header) {
    request.mark = unmark(&header->nodeid);
    request.header = *header;
    kernel_amendment = (struct amendment){0};
    if (header->opcode == FUSE_LINK)
        unmark(&((struct fuse_link_in *)(header + 1))->oldnodeid);
    if (header->opcode == FUSE_BATCH_FORGET) {
        struct fuse_batch_forget_in *batch = (void *)(header + 1);
        for (uint32_t i = 0; i < batch->count; i++)
            unmark(&((struct fuse_forget_one *)(batch + 1))[i].nodeid);
    }
}

static void amend_reply(void *reply) {
    const struct amendment *wanted = &kernel_amendment;
    struct fuse_entry_out *entry = reply;
    uint32_t attribute_lease = wanted->lease == LEASE_ALL ? LEASE_NANOSECONDS : 0;
    switch (request.header.opcode) {
    case FUSE_LOOKUP:
    case FUSE_CREATE:
    case FUSE_MKNOD:
    case FUSE_LINK:
        entry->nodeid |= entry->nodeid ? (uint64_t)wanted->mark << 32 : 0;
        entry->entry_valid_nsec = wanted->lease == LEASE_NONE ? 0 : LEASE_NANOSECONDS;
        entry->attr_valid_nsec = attribute_lease;
        break;
    case FUSE_INIT:
        ((struct fuse_init_out *)reply)->flags |= FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS;
        break;
    case FUSE_GETATTR:
        ((struct fuse_attr_out *)reply)->attr_valid_nsec = attribute_lease;
        break;
    case FUSE_OPEN:
        ((struct fuse_open_out *)reply)->open_flags |= wanted->only_reads ? NO_FLUSH : 0;
        break;
    }
}

void kernel_tell(uint64_t unique, int error, void *body, size_t length) {
    struct fuse_out_header header = {sizeof header + length, error, unique};
    pwritev2(VIEW_DEVICE_FD, (struct iovec[]){{&header, sizeof header}, {body, length}}, 2, -1, 0);
}

void kernel_drop_pages(uint64_t node, uint32_t mark) {
    struct fuse_notify_inval_inode_out all = {.ino = node | (uint64_t)mark << 32};
    kernel_tell(0, FUSE_NOTIFY_INVAL_INODE, &all, sizeof all);
}

/* Whether the request is about a lock, and so is not for libfuse. */
static bool divert(const struct fuse_in_header *header) {
    switch (header->opcode) {
    case FUSE_GETLK:
    case FUSE_SETLK:
    case FUSE_SETLKW:
        locks_request(header, request.mark);
        return true;
    case FUSE_INTERRUPT: /* If it overtook its request, libfuse has the kernel send it again. */
        return locks_interrupt(((struct fuse_interrupt_in *)(header + 1))->unique);
    }
    return false;
}

__attribute__((visibility("default"))) ssize_t read(int fd, void *bytes, size_t room) {
    for (;;) {
        ssize_t length = readv(fd, &(struct iovec){bytes, room}, 1);
        if (fd != VIEW_DEVICE_FD || length < (ssize_t)sizeof request.header)
            return length;
        amend_request(bytes);
        if (!divert(bytes))
            return length;
    }
}

__attribute__((visibility("default"))) ssize_t writev(int fd, const struct iovec *parts, int count) {
    if (fd == VIEW_DEVICE_FD && count == 2) {
        const struct fuse_out_header *header = parts[0].iov_base;
        if (header->unique && header->unique == request.header.unique && !header->error)
            amend_reply(parts[1].iov_base);
    }
    return pwritev2(fd, parts, count, -1, 0);
}
