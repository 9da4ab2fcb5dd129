/* Writes files.

   A program is told that its write has succeeded before the master has it. If it then fails there,
   the next write, sync or close gets the error, and the program is failed at its end whatever it
   does about that. Where the master's disk is nearly full each write waits, so that it gets its own
   error. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "viewfs.h"

enum { UNANSWERED_BYTES_MAX = 16 << 20 };

static size_t unanswered_bytes;
static struct parked *held_back; /* Writes whose programs are too far ahead of the master. */
static struct call *last_write;  /* That nobody waits for, while it is unanswered. */

static size_t length_of(const struct call *call) {
    return call->request.length - sizeof call->request;
}

static void reply_written(const struct operation *operation, uint32_t size) {
    reply(operation, &(struct fuse_write_out){.size = size}, sizeof(struct fuse_write_out));
}

static void let_program_go_on(const struct operation *operation) {
    reply_written(operation, ((const struct fuse_write_in *)operation->body)->size);
}

static void count_answer(struct call *call) {
    unanswered_bytes -= length_of(call);
    if (unanswered_bytes <= UNANSWERED_BYTES_MAX)
        resume_all(&held_back, let_program_go_on);
    count_change(-1);
    call->handle->unanswered_writes--;
    call->handle->node->unanswered_writes--;
}

static void finish_awaited(struct call *call, const struct answer *answer) {
    count_answer(call);
    if (answer->value || !answer->error)
        reply_written(&call->operation, answer->value);
    else
        reply_error(&call->operation, answer->error);
}

static void finish_unawaited(struct call *call, const struct answer *answer) {
    struct handle *handle = call->handle;
    count_answer(call);
    last_write = last_write == call ? NULL : last_write;
    if (!answer->error)
        return;
    if (!handle->has_failed)
        failure_add(handle->pid, "a write to %.*s failed: %s", (int)answer->length, answer->data,
                    strerror(answer->error));
    handle->has_failed = true;
    handle->write_error = answer->error;
    drop_pages(handle->node);
}

static void finish_synced(struct call *call, const struct answer *answer) {
    int error = call->handle->write_error ? call->handle->write_error : answer->error;
    if (error)
        reply_error(&call->operation, error);
    else
        let_program_go_on(&call->operation);
}

static bool follows(const struct call *last, const struct handle *handle,
                    struct view_request request) {
    return last && last->handle == handle && last->request.flags == request.flags &&
           (request.flags & FILE_APPEND ||
            last->request.offset + length_of(last) == request.offset);
}

void on_write(const struct operation *operation) {
    const struct fuse_write_in *asked = operation->body;
    struct handle *handle = kernel_handle(asked->fh);
    struct node *node = operation->node;
    struct iovec bytes = {(void *)(asked + 1), asked->size};
    struct view_request request = {.type = REQUEST_WRITE, .offset = asked->offset};
    request.flags = asked->flags & O_APPEND ? FILE_APPEND : 0;
    if (request.flags || asked->write_flags & FUSE_WRITE_CACHE || handle->bulk)
        files_before_own_change(node);
    else
        reads_note_write(handle, asked->offset, &bytes);
    if (asked->write_flags & FUSE_WRITE_CACHE)
        return write_mapped(operation);
    if (handle->write_error)
        return reply_error(operation, handle->write_error);
    if (!request.flags && !bulk_is_settled(operation, handle, asked->size))
        return;
    handle->pid = operation->header.pid ? (int)operation->header.pid : handle->pid;
    if (!handle->is_direct) {
        node->has_pages = true;
        base_store(node, asked->offset, &bytes, 1, asked->size);
    }
    unanswered_bytes += asked->size;
    if (!follows(last_write, handle, request) ||
        !server_extend(last_write, bytes.iov_base, bytes.iov_len)) {
        count_change(1);
        handle->unanswered_writes++, node->unanswered_writes++;
        if (handle->has_little_space && !(asked->flags & O_DSYNC)) {
            ask(operation, handle, request, bytes.iov_base, bytes.iov_len, finish_awaited);
            return;
        }
        last_write =
            ask_soon(operation, handle, request, bytes.iov_base, bytes.iov_len, finish_unawaited);
    }
    /* The kernel syncs only what it has written through its pages. */
    if (handle->is_direct && asked->flags & O_DSYNC) {
        request = (struct view_request){.type = REQUEST_FSYNC,
                                        .flags = (asked->flags & O_SYNC) != O_SYNC};
        ask(operation, handle, request, NULL, 0, finish_synced);
    } else if (unanswered_bytes > UNANSWERED_BYTES_MAX) {
        park(&held_back,
             &(struct operation){operation->header, node, asked, .length = sizeof *asked});
    } else {
        reply_written(operation, asked->size);
    }
}

static void finish_allocating(struct call *call, const struct answer *answer) {
    if (!answer->error && call->request.mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        base_erase(call->operation.node, call->request.offset, call->request.size);
    call->operation.node->edition++;
    reply_error(&call->operation, answer->error);
}

void on_fallocate(const struct operation *operation) {
    const struct fuse_fallocate_in *asked = operation->body;
    struct view_request request = {.type = REQUEST_ALLOCATE,
                                   .offset = asked->offset,
                                   .size = asked->length,
                                   .mode = asked->mode};
    files_before_own_change(operation->node);
    ask(operation, kernel_handle(asked->fh), request, NULL, 0, finish_allocating);
}

/* With EOPNOTSUPP the kernel copies by reading and writing. */
static void finish_copying(struct call *call, const struct answer *answer) {
    call->handle->node->edition++;
    if (answer->error)
        reply_error(&call->operation, answer->error == EXDEV ? EOPNOTSUPP : answer->error);
    else
        reply_written(&call->operation, answer->value);
}

void on_copy(const struct operation *operation) {
    const struct fuse_copy_file_range_in *asked = operation->body;
    struct handle *source = kernel_handle(asked->fh_in), *target = kernel_handle(asked->fh_out);
    struct view_request request = {.type = REQUEST_COPY,
                                   .other = source->number,
                                   .offset = asked->off_out,
                                   .size = asked->len};
    if (source->reads_copy)
        return reply_error(operation, EOPNOTSUPP);
    files_before_own_change(target->node);
    ask(operation, target, request, &asked->off_in, sizeof asked->off_in, finish_copying);
}
