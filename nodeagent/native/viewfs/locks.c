/* Has the server take programs' locks. One who gets a lock sees all that its last holder wrote,
   also through a mapping. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "viewfs.h"

/* Returns false if the operation has to wait for it. */
static bool has_turn(const struct call *call, const struct answer *answer) {
    struct node *node = call->operation.node;
    if (answer->error == EBUSY) {
        turns_wait(&call->operation, answer);
        return false;
    }
    if (answer->flags & REPLY_TURN_BEGINS) {
        drop_pages(node);
        node->has_turn = node->handles != NULL;
    }
    return true;
}

static void finish_locking(struct call *call, const struct answer *answer) {
    bool is_release = call->context;
    if (!has_turn(call, answer))
        return;
    if (answer->error)
        return reply_error(&call->operation, answer->error == ESTALE ? ENOLCK : answer->error);
    if (!is_release)
        files_on_change(call->operation.node, false);
    reply_after_drops(&call->operation);
}

static void finish_testing(struct call *call, const struct answer *answer) {
    struct view_lock lock;
    if (!has_turn(call, answer))
        return;
    if (answer->error || answer->length != sizeof lock)
        return reply_error(&call->operation, answer->error ? answer->error : EIO);
    memcpy(&lock, answer->data, sizeof lock);
    uint64_t end = lock.length ? (uint64_t)lock.start + lock.length - 1 : INT64_MAX;
    struct fuse_lk_out out = {{lock.start, end, lock.type, lock.pid}};
    reply(&call->operation, &out, sizeof out);
}

static void ask_for(const struct operation *operation, struct handle *handle,
                    struct view_request request, struct view_lock lock) {
    bool is_test = request.type == REQUEST_TEST_LOCK;
    if (!is_test && lock.type != F_WRLCK && !mappings_are_written_back(operation, false))
        return;
    handle_attach(handle);
    if (!is_test)
        handle_mark_noticeable(handle);
    handle->node->has_record_locks |= !is_test && !(request.flags & LOCK_IS_FLOCK);
    struct call *call = ask(operation, handle, request, &lock, sizeof lock,
                            is_test ? finish_testing : finish_locking);
    call->context = lock.type == F_UNLCK ? call : NULL;
}

void on_lock(const struct operation *operation) {
    const struct fuse_lk_in *asked = operation->body;
    const struct fuse_file_lock *range = &asked->lk;
    uint32_t code = operation->header.opcode;
    struct view_request request = {
        .type = code == FUSE_GETLK ? REQUEST_TEST_LOCK : REQUEST_LOCK,
        .other = asked->owner,
        .flags = (code == FUSE_SETLKW ? LOCK_WAITS : 0) |
                 (asked->lk_flags & FUSE_LK_FLOCK ? LOCK_IS_FLOCK : 0),
    };
    int64_t length = range->end == INT64_MAX ? 0 : range->end - range->start + 1;
    ask_for(operation, kernel_handle(asked->fh), request,
            (struct view_lock){range->start, length, range->type, range->pid});
}

void on_ioctl(const struct operation *operation) {
    const struct fuse_ioctl_in *asked = operation->body;
    int wanted = asked->arg & ~LOCK_NB;
    if (asked->cmd != VIEW_FLOCK || !S_ISDIR(operation->node->attributes.mode))
        return reply_error(operation, ENOTTY);
    if (wanted != LOCK_SH && wanted != LOCK_EX && wanted != LOCK_UN)
        return reply_error(operation, EINVAL);
    struct view_request request = {.type = REQUEST_LOCK, .flags = LOCK_IS_FLOCK};
    request.flags |= asked->arg & LOCK_NB ? 0 : LOCK_WAITS;
    int type = wanted == LOCK_SH ? F_RDLCK : wanted == LOCK_EX ? F_WRLCK : F_UNLCK;
    ask_for(operation, kernel_handle(asked->fh), request, (struct view_lock){.type = type});
}

/* As on a disk, a signal interrupts nothing but the wait for a lock. */
void on_interrupt(const struct operation *operation) {
    const struct call *call =
        server_find_call(((const struct fuse_interrupt_in *)operation->body)->unique);
    if (call && call->request.type == REQUEST_LOCK) {
        tell((struct view_request){.type = REQUEST_CANCEL, .other = call->request.id});
        server_hurry();
    }
}
