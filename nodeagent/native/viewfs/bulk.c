/* Reads and writes the bulk of a large file through the node's own NFS mount.

   NFS shows names, locks and appends to other hosts late or not at all, so a tree that both hosts
   have by NFS is served by the master like any other. But once much of a file is read or written,
   the master is asked for its path, and the node opens it too. It uses O_DIRECT, so NFS remembers
   nothing here that could be out of date. Whatever fails that way is left to the master. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "identity.h"
#include "viewfs.h"

enum { BULK_FROM = 1 << 20 };

struct bulk {
    struct task task; /* Opens the file, and in the end closes it. */
    struct handle *handle;
    struct view_attributes wanted;
    char *path;
    int access, fd;
    bool is_opening, has_failed;
    struct parked *waiting;
};

struct transfer {
    struct task task;
    struct call *call;
    void (*then)(struct call *, bool);
    int fd;
    bool writes;
    uint64_t offset;
    size_t size;
    ssize_t result;
    char bytes[];
};

static bool is_in_nfs_tree(const char *path) {
    for (char **tree = settings.nfs_trees; *tree; tree++)
        if (path_within(path, *tree))
            return true;
    return false;
}

/* The server has the file open, so no other can have got its inode number. */
static void open_file(struct task *task) {
    struct bulk *bulk = (struct bulk *)task;
    struct stat found;
    struct statfs system;
    revalidate(bulk->path);
    int fd = open(bulk->path, bulk->access | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (fstat(fd, &found) == 0 && found.st_ino == bulk->wanted.inode &&
        found.st_mode == bulk->wanted.mode && fstatfs(fd, &system) == 0 &&
        fcntl(fd, F_SETFL, system.f_type == NFS_SUPER_MAGIC ? O_DIRECT : 0) == 0)
        bulk->fd = fd;
    else
        close(fd);
}

static void finish_opening(struct task *task) {
    struct bulk *bulk = (struct bulk *)task;
    bulk->is_opening = false;
    resume_all(&bulk->waiting, kernel_dispatch);
    handle_let_go(bulk->handle);
}

static void take_path(struct call *call, const struct answer *answer) {
    struct bulk *bulk = call->handle->bulk;
    bulk->path = duplicate(answer->data, answer->length);
    bulk->wanted = call->handle->node->attributes;
    if (answer->error || !is_in_nfs_tree(bulk->path) || !background_start(&bulk->task))
        finish_opening(&bulk->task);
}

/* A program's pages are checked against its build. And while an NFS server has a file open for
   writing, the master cannot execute it. */
static bool is_fit(const struct handle *handle) {
    bool writes_program = handle->flags & FILE_WRITE && handle->node->attributes.mode & 0111;
    return *settings.nfs_trees && handle->is_attached && !handle->is_program && !writes_program;
}

bool bulk_is_settled(const struct operation *operation, struct handle *handle, size_t size) {
    struct bulk *bulk = handle->bulk;
    if (!bulk && (handle->bytes_asked += size) >= BULK_FROM && is_fit(handle)) {
        bulk = handle->bulk = allocate(sizeof *bulk);
        *bulk = (struct bulk){{open_file, finish_opening, 0}, handle, .fd = -1, .is_opening = true};
        bulk->access = !(handle->flags & FILE_WRITE) ? O_RDONLY
                       : handle->flags & FILE_READ   ? O_RDWR
                                                     : O_WRONLY;
        handle->holds++;
        ask(&(struct operation){.node = handle->node}, handle,
            (struct view_request){.type = REQUEST_LOCATE}, NULL, 0, take_path);
    }
    if (bulk && bulk->is_opening)
        park(&bulk->waiting, operation);
    return !bulk || !bulk->is_opening;
}

bool bulk_takes(const struct call *call) {
    const struct view_request *request = &call->request;
    const struct bulk *bulk = call->handle ? call->handle->bulk : NULL;
    if (!bulk || bulk->is_opening || bulk->fd < 0 || bulk->has_failed || request->flags)
        return false;
    return request->type == REQUEST_WRITE ||
           (request->type == REQUEST_READ && !call->handle->node->unanswered_writes);
}

static void carry(struct task *task) {
    struct transfer *each = (struct transfer *)task;
    each->result = each->writes ? pwrite(each->fd, each->bytes, each->size, each->offset)
                                : pread(each->fd, each->bytes, each->size, each->offset);
}

/* A read that ends before the size that the master gave has missed what the master still holds. */
static void finish_carrying(struct task *task) {
    struct transfer *done = (struct transfer *)task;
    struct call *call = done->call;
    bool is_whole = done->result == (ssize_t)done->size;
    bool ends_file = !done->writes && done->result >= 0 &&
                     done->offset + done->result == call->handle->node->attributes.size;
    call->handle->bulk->has_failed |= done->result < 0;
    if (!done->writes && (is_whole || ends_file))
        call_finish(call, &(struct answer){.data = done->bytes, .length = done->result});
    else
        done->then(call, is_whole);
    free(done);
}

void bulk_carry(struct call *call, const void *bytes, void (*then)(struct call *, bool is_done)) {
    const struct view_request *request = &call->request;
    size_t size = bytes ? request->length - sizeof *request : request->size;
    struct transfer *transfer = allocate(sizeof *transfer + size);
    *transfer = (struct transfer){
        {carry, finish_carrying, 0}, call,  then, call->handle->bulk->fd, bytes != NULL,
        request->offset,             size, .result = -1};
    if (bytes)
        memcpy(transfer->bytes, bytes, size);
    if (!background_start(&transfer->task))
        finish_carrying(&transfer->task);
}

static void close_file(struct task *task) { close(((struct bulk *)task)->fd); }

static void forget(struct task *task) {
    free(((struct bulk *)task)->path);
    free(task);
}

void bulk_end(struct handle *handle) {
    if (!handle->bulk)
        return;
    handle->bulk->task = (struct task){close_file, forget, 0};
    background_run(&handle->bulk->task);
}
