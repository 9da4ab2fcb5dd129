/* Stores the bytes that a program on the node has changed through a mapping, and no others. */
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server.h"

static sigjmp_buf faulted;

static void on_fault(int signal) { siglongjmp(faulted, signal); }

static bool is_marked(const char *marks, size_t at) { return marks[at / 8] & 1 << at % 8; }

/* Stores single bytes, which cannot undo what another writer stores beside them. The last is only
   looked at. */
static int store_marked(volatile char *mapped, const char *bytes, const char *marks, size_t last,
                        uint64_t *replaced) {
    struct sigaction former;
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_fault}, &former);
    if (sigsetjmp(faulted, true)) {
        sigaction(SIGBUS, &former, NULL);
        return ENOSPC;
    }
    uint64_t hash = 0;
    for (size_t i = 0; i < last; i++) {
        if (is_marked(marks, i)) {
            hash = view_hash_replaced(hash, mapped[i]);
            mapped[i] = bytes[i];
        }
    }
    *replaced = view_hash_replaced(hash, mapped[last]);
    return error_of(sigaction(SIGBUS, &former, NULL));
}

static size_t without_unmarked_end(const char *marks, size_t size) {
    while (size && !is_marked(marks, size - 1))
        size--;
    return size;
}

/* As on a disk, what a mapping has beyond the end of its file is dropped. */
int on_merge(struct call *call) {
    int fd = call->handle->fd;
    uint64_t offset = call->request.offset, size = call->request.size, replaced = 0;
    struct stat status;
    if (size > VIEW_TRANSFER_MAX || call->length != size + (size + 7) / 8)
        return EINVAL;
    const char *marks = call->data + size;
    int error = fstat(fd, &status) < 0 ? errno : set_appending(call->handle, false);
    uint64_t left = error || offset > (uint64_t)status.st_size ? 0 : status.st_size - offset;
    size_t wanted = without_unmarked_end(marks, size);
    if (!(size = without_unmarked_end(marks, wanted < left ? wanted : left)))
        return send_written(call, error);
    size_t skipped = offset % sysconf(_SC_PAGESIZE), last = size - 1;
    char *pages =
        mmap(NULL, skipped + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset - skipped);
    if (pages == MAP_FAILED)
        return send_written(call, errno);
    error = store_marked(pages + skipped, call->data, marks, last, &replaced);
    munmap(pages, skipped + size);
    /* The last byte goes by a call, so that the times change and the watches hear of it. */
    error = error ? error : error_of(pwrite(fd, call->data + last, 1, offset + last));
    if (!error && size == wanted && replaced != call->request.other && !call->handle->node->turn) {
        call->reply.flags |= REPLY_COLLISION;
        error = EIO;
    }
    return send_written(call, error);
}
