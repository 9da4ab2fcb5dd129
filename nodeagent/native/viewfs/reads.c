/* Reads files, and reads ahead of a program that goes through one in order.

   The kernel reads ahead too, but only root can make it go further than 128 kB, which leaves the
   link idle for most of each round trip. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

enum { PIECE_BYTES = 512 << 10, PIECES_IN_A_READ = 4, AHEAD_FROM = 64 << 10, AHEAD_MAX = 8 << 20 };

struct piece {
    struct piece *next;
    uint64_t offset, size, call_id;
    char *bytes; /* NULL until it has come. */
    bool ends_file;
};

struct read_ahead {
    struct piece *pieces; /* Each begins where the one before it ends. */
    uint64_t edition, expected, in_order;
    struct parked *waiting;
};

static void free_first(struct read_ahead *ahead) {
    struct piece *piece = ahead->pieces;
    ahead->pieces = piece->next;
    free(piece->bytes);
    free(piece);
}

static struct read_ahead *ahead_of(struct handle *handle) {
    struct read_ahead *ahead =
        handle->ahead ? handle->ahead : (handle->ahead = allocate(sizeof *ahead));
    while (ahead->pieces && ahead->edition != handle->node->edition) {
        free_first(ahead);
        ahead->in_order = 0;
    }
    ahead->edition = handle->node->edition;
    return ahead;
}

/* A write that was made after the open was asked for is not in these bytes. */
void reads_keep_first(struct handle *handle, const struct answer *answer) {
    if (handle->node->unanswered_writes)
        return;
    struct piece *piece = ahead_of(handle)->pieces = allocate(sizeof *piece);
    *piece =
        (struct piece){.size = answer->length, .bytes = duplicate(answer->data, answer->length)};
    piece->ends_file = answer->flags & REPLY_WHOLE_FILE;
}

/* The server's answer to the write ends this, so it lasts only while the write is held back. */
void reads_note_write(struct handle *handle, uint64_t offset, const struct iovec *bytes) {
    struct piece *piece = handle->ahead ? ahead_of(handle)->pieces : NULL;
    uint64_t end = offset + bytes->iov_len;
    files_before_own_change(handle->node);
    if (!piece || piece->offset || !piece->ends_file || !handle->node->is_fresh ||
        handle->has_little_space || handle->write_error || end > VIEW_SMALL_FILE)
        return;
    if (end > piece->size) {
        char *longer = allocate(end);
        memcpy(longer, piece->bytes, piece->size);
        free(piece->bytes);
        piece->bytes = longer;
        piece->size = end;
    }
    memcpy(piece->bytes + offset, bytes->iov_base, bytes->iov_len);
    handle->ahead->edition = handle->node->edition;
}

void reads_end(struct handle *handle) {
    while (handle->ahead && handle->ahead->pieces)
        free_first(handle->ahead);
    free(handle->ahead);
    handle->ahead = NULL;
}

/* Only a read that passes the kernel's pages by names the owner of its locks. */
static void reply_read(const struct operation *operation, const struct iovec *parts, int count) {
    const struct fuse_read_in *asked = operation->body;
    if (!(asked->read_flags & FUSE_READ_LOCKOWNER)) {
        operation->node->has_pages = true;
        base_store(operation->node, asked->offset, parts, count, asked->size);
    }
    reply_parts(operation, parts, count);
}

static struct view_request read_request(const struct handle *handle, uint64_t offset,
                                        uint64_t size) {
    return (struct view_request){.type = REQUEST_READ,
                                 .offset = offset,
                                 .size = size,
                                 .flags = handle->is_program ? FILE_UNCHANGED : 0};
}

static void finish_read(struct call *call, const struct answer *answer) {
    int pid = call->operation.header.pid ? (int)call->operation.header.pid : call->handle->pid;
    if (answer->error == ETXTBSY)
        failure_add(pid,
                    VIEW_FAILS_JOB "%.*s was overwritten while it was in use; replace a program by "
                                   "renaming",
                    (int)answer->length, answer->data);
    if (answer->error)
        reply_error(&call->operation, answer->error == ETXTBSY ? EIO : answer->error);
    else
        reply_read(&call->operation, &(struct iovec){(void *)answer->data, answer->length}, 1);
}

/* Answers from what has been read ahead, or waits for it, or asks the server. */
static void serve(const struct operation *operation) {
    const struct fuse_read_in *asked = operation->body;
    struct handle *handle = kernel_handle(asked->fh);
    struct read_ahead *ahead = ahead_of(handle);
    struct iovec parts[PIECES_IN_A_READ];
    uint64_t at = asked->offset, end = at + asked->size;
    int count = 0;
    for (struct piece *piece = ahead->pieces; piece && count < PIECES_IN_A_READ;
         piece = piece->next) {
        uint64_t piece_end = piece->offset + piece->size;
        /* Whether an unwatched file has grown, only the server can tell. */
        bool is_last = piece->ends_file && (asked->offset < piece_end || operation->node->is_fresh);
        if (at < piece->offset)
            break;
        if (at >= piece_end && !is_last)
            continue;
        if (!piece->bytes)
            return park(&ahead->waiting, operation);
        if (at < piece_end) {
            parts[count] =
                (struct iovec){piece->bytes + (at - piece->offset), smaller(end, piece_end) - at};
            at += parts[count++].iov_len;
        }
        if (at == end || is_last)
            return reply_read(operation, parts, count);
    }
    ask(operation, handle, read_request(handle, asked->offset, asked->size), NULL, 0, finish_read);
}

static void finish_piece(struct call *call, const struct answer *answer) {
    struct read_ahead *ahead = call->handle->ahead;
    if (!ahead)
        return;
    for (struct piece *piece = ahead->pieces; piece && !answer->error; piece = piece->next) {
        if (piece->call_id == call->request.id) {
            piece->bytes = duplicate(answer->data, answer->length);
            piece->ends_file = answer->length < piece->size;
            piece->size = answer->length;
        }
    }
    while (answer->error && ahead->pieces)
        free_first(ahead);
    resume_all(&ahead->waiting, serve);
}

static void read_ahead(struct handle *handle, uint64_t from) {
    struct read_ahead *ahead = handle->ahead;
    struct piece **last = &ahead->pieces;
    uint64_t size = handle->node->attributes.size;
    uint64_t until = smaller(size, from + smaller(4 * ahead->in_order, AHEAD_MAX));
    for (; *last; last = &(*last)->next) {
        if ((*last)->ends_file)
            return;
        from = (*last)->offset + (*last)->size;
    }
    for (; from < until; from += PIECE_BYTES, last = &(*last)->next) {
        struct view_request request = read_request(handle, from, PIECE_BYTES);
        struct call *call =
            ask(&(struct operation){.node = handle->node}, handle, request, NULL, 0, finish_piece);
        *last = allocate(sizeof **last);
        **last = (struct piece){.offset = from, .size = PIECE_BYTES, .call_id = call->request.id};
    }
}

static void read_copy(const struct operation *operation, int fd) {
    static char bytes[VIEW_TRANSFER_MAX];
    const struct fuse_read_in *asked = operation->body;
    ssize_t length = pread(fd, bytes, smaller(asked->size, sizeof bytes), asked->offset);
    if (length < 0)
        reply_error(operation, errno);
    else
        reply_read(operation, &(struct iovec){bytes, length}, 1);
}

static bool has_offset(const struct piece *piece, uint64_t offset) {
    return offset >= piece->offset && (offset < piece->offset + piece->size || piece->ends_file);
}

/* Whether the read that has waited longest needs the first piece. */
static bool is_awaited(const struct read_ahead *ahead) {
    const struct fuse_read_in *asked = ahead->waiting ? ahead->waiting->operation.body : NULL;
    return asked && has_offset(ahead->pieces, asked->offset);
}

void on_read(const struct operation *operation) {
    const struct fuse_read_in *asked = operation->body;
    struct handle *handle = kernel_handle(asked->fh);
    if (handle->reads_copy)
        return read_copy(operation, handle->copy_fd);
    if (!bulk_is_settled(operation, handle, asked->size))
        return;
    struct read_ahead *ahead = ahead_of(handle);
    bool is_in_order = asked->offset == ahead->expected;
    ahead->in_order = is_in_order ? ahead->in_order + asked->size : 0;
    ahead->expected = asked->offset + asked->size;
    if (ahead->in_order >= AHEAD_FROM) {
        while (ahead->pieces && !has_offset(ahead->pieces, asked->offset) && !is_awaited(ahead))
            free_first(ahead);
        read_ahead(handle, asked->offset);
    }
    serve(operation);
}

static void finish_seek(struct call *call, const struct answer *answer) {
    if (answer->error)
        reply_error(&call->operation, answer->error);
    else
        reply(&call->operation, &(struct fuse_lseek_out){answer->value},
              sizeof(struct fuse_lseek_out));
}

/* The kernel asks only for SEEK_DATA and SEEK_HOLE. */
void on_lseek(const struct operation *operation) {
    const struct fuse_lseek_in *asked = operation->body;
    struct handle *handle = kernel_handle(asked->fh);
    struct view_request request = {
        .type = REQUEST_SEEK, .offset = asked->offset, .mode = asked->whence};
    if (!handle->reads_copy) {
        ask(operation, handle, request, NULL, 0, finish_seek);
        return;
    }
    off_t offset = lseek(handle->copy_fd, asked->offset, asked->whence);
    finish_seek(&(struct call){.operation = *operation},
                &(struct answer){.error = offset < 0 ? errno : 0, .value = offset});
}
