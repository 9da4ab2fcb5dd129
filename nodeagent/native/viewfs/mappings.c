/* Lets programs on several hosts write to one mapped file, and lose nothing.

   The kernel writes back whole pages, which would undo what another host has stored in the same
   page. So while a file is open in a way that could be mapped for writing, its base is kept: each
   page as the kernel was given it, in a sparse file without a name. Only the bytes that differ from
   the base go to the master. If another host has changed the same bytes, the two have taken the
   file for shared memory, and the job fails. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "viewfs.h"

enum { NO_BASE = -1, BASE_LOST = -2 };
enum { SMALL_MAPPING = 1 << 20, SYNC_STACK = 32 << 10 };

static struct node *with_bases;

static bool may_be_mapped(const struct node *node) {
    for (const struct handle *handle = node->handles; handle; handle = handle->next)
        if (handle->flags & FILE_READ && handle->flags & FILE_WRITE)
            return true;
    return false;
}

static void end_base(struct node *node, int state) {
    if (node->base_fd >= 0) {
        struct node **at = &with_bases;
        while (*at != node)
            at = &(*at)->next_with_base;
        *at = node->next_with_base;
        shared->unflushed--;
        close(node->base_fd);
    }
    node->base_fd = state;
}

static void begin_base(struct node *node) {
    if ((node->base_fd = cache_open_unnamed()) < 0 &&
        (node->base_fd = memfd_create("base", MFD_CLOEXEC)) < 0) {
        node->base_fd = BASE_LOST;
        return;
    }
    node->next_with_base = with_bases;
    with_bases = node;
    shared->unflushed++;
}

struct sync {
    struct task task;
    struct operation operation;
    char control[64]; /* By way of a program's root, since this process is outside the view. */
    bool is_done;
    char stack[SYNC_STACK] __attribute__((aligned(16)));
};

/* A process of its own, or this one could never end while the kernel waits for it. The last request
   comes after all the writes, which older kernels have only queued. */
static int sync_view(void *argument) {
    struct sync *sync = argument;
    syscall(SYS_close, DEVICE_FD);
    long fd = syscall(SYS_openat, AT_FDCWD, sync->control, O_RDONLY);
    sync->is_done = fd >= 0 && syscall(SYS_syncfs, fd) == 0 && syscall(SYS_fsync, fd) == 0;
    return 0;
}

static void run_sync(struct task *task) {
    struct sync *sync = (struct sync *)task;
    pid_t child = clone(sync_view, sync->stack + SYNC_STACK, CLONE_VM | CLONE_VFORK, sync);
    if (child > 0)
        waitpid(child, NULL, __WCLONE);
}

static void finish_sync(struct task *task) {
    struct sync *sync = (struct sync *)task;
    struct operation *operation = &sync->operation;
    if (sync->is_done || mappings_are_written_back(operation, false)) {
        operation->is_written_back = true;
        kernel_dispatch(operation);
    }
    free((void *)operation->body);
    free(sync);
}

static bool start_sync(const struct operation *operation, int pid) {
    struct sync *sync = allocate(sizeof *sync);
    sync->task = (struct task){run_sync, finish_sync, 0};
    sync->operation = *operation;
    sync->operation.body = duplicate(operation->body, operation->length);
    snprintf(sync->control, sizeof sync->control, "/proc/%d/root" VIEW_CONTROL, pid);
    if (background_start(&sync->task))
        return true;
    free((void *)sync->operation.body);
    free(sync);
    return false;
}

/* The kernel can only be told to drop pages, which it writes back first. */
bool mappings_are_written_back(const struct operation *operation, bool keeps_pages) {
    if (operation->is_written_back)
        return true;
    for (struct node *node = with_bases; node && keeps_pages; node = node->next_with_base)
        if (node->attributes.size > SMALL_MAPPING && !node->has_turn && start_sync(operation, node->handles->pid))
            return false;
    bool any = false;
    for (struct node *node = with_bases; node; node = node->next_with_base) {
        if (!node->has_turn) {
            drop_pages(node);
            any = true;
        }
    }
    if (any) {
        struct operation again = *operation;
        again.is_written_back = true;
        dispatch_after_drops(&again);
    }
    return !any;
}

void base_end_if_unused(struct node *node) {
    if (!may_be_mapped(node))
        end_base(node, NO_BASE);
}

void base_erase(struct node *node, uint64_t offset, uint64_t length) {
    if (node->base_fd >= 0 && length &&
        fallocate(node->base_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length) < 0)
        end_base(node, BASE_LOST);
}

void base_truncate(struct node *node, uint64_t size) {
    if (node->base_fd >= 0 && ftruncate(node->base_fd, size) < 0)
        end_base(node, BASE_LOST);
}

static bool is_zero(const struct iovec *part) {
    const char *bytes = part->iov_base;
    return !part->iov_len || (!*bytes && memcmp(bytes, bytes + 1, part->iov_len - 1) == 0);
}

/* The kernel fills the rest of what it asked for with zeros. */
void base_store(struct node *node, uint64_t offset, const struct iovec *parts, int count,
                size_t asked) {
    uint64_t end = offset + asked;
    if (node->base_fd == NO_BASE && may_be_mapped(node))
        begin_base(node);
    for (int i = 0; i < count && node->base_fd >= 0; offset += parts[i++].iov_len) {
        if (is_zero(&parts[i]))
            base_erase(node, offset, parts[i].iov_len);
        else if (pwritev(node->base_fd, &parts[i], 1, offset) != (ssize_t)parts[i].iov_len)
            end_base(node, BASE_LOST);
    }
    base_erase(node, offset, end - offset);
}

static void finish_merging(struct call *call, const struct answer *answer) {
    struct fuse_write_out written = {.size = call->request.size};
    count_change(-1);
    call->operation.node->unanswered_writes--;
    if (!answer->error)
        return reply(&call->operation, &written, sizeof written);
    if (answer->flags & REPLY_COLLISION)
        failure_add(call->handle->pid,
                    VIEW_FAILS_JOB "programs on two hosts changed the same bytes of the mapped file "
                                   "%.*s; keep them on one host with a `stay` rule or `--placement "
                                   "node`",
                    (int)answer->length, answer->data);
    else
        failure_add(call->handle->pid, "a write to the mapped file %.*s failed: %s",
                    (int)answer->length, answer->data, strerror(answer->error));
    reply_error(&call->operation, answer->error);
}

void write_mapped(const struct operation *operation) {
    const struct fuse_write_in *asked = operation->body;
    struct handle *handle = kernel_handle(asked->fh);
    struct node *node = operation->node;
    const char *bytes = (const char *)(asked + 1);
    size_t size = asked->size, length = size + (size + 7) / 8;
    char *message = allocate(length), *marks = message + size;
    if (node->base_fd == BASE_LOST ||
        (node->base_fd >= 0 && pread(node->base_fd, message, size, asked->offset) < 0)) {
        failure_add(handle->pid,
                    "a write to the mapped file %s failed: the node's cache has no room to "
                    "compare it in",
                    node->entry ? node->entry->name : "that it has open");
        reply_error(operation, EIO);
        return free(message);
    }
    struct view_request request = {.type = REQUEST_MERGE, .offset = asked->offset, .size = size};
    for (size_t i = 0; i < size; i++) {
        if (message[i] != bytes[i]) {
            marks[i / 8] |= 1 << i % 8;
            request.other = view_hash_replaced(request.other, message[i]);
        }
    }
    memcpy(message, bytes, size);
    base_store(node, asked->offset, &(struct iovec){message, size}, 1, size);
    count_change(1);
    node->unanswered_writes++;
    ask(operation, handle, request, message, length, finish_merging);
    free(message);
}
