/* The requests that open, read and write files. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "blake2b.h"
#include "server.h"

enum {
    FIRST_BYTES = 16 << 10, /* Of a file that is not small. */
    LITTLE_SPACE = 64 << 20,
    COPY_MAX = 32 << 20, /* Other requests wait meanwhile. */
};

static struct table handles;

struct handle *handle_numbered(uint64_t number) {
    struct link *link = table_find(&handles, number);
    return link ? CONTAINER(link, struct handle, by_number) : NULL;
}

struct handle *handle_after(struct handle *handle) {
    struct link *link = table_step(&handles, handle ? &handle->by_number : NULL);
    return link ? CONTAINER(link, struct handle, by_number) : NULL;
}

static int open_flags(uint32_t flags) {
    int access = !(flags & FILE_WRITE) ? O_RDONLY : flags & FILE_READ ? O_RDWR : O_WRONLY;
    return access | O_NOCTTY | O_CLOEXEC | (flags & FILE_APPEND ? O_APPEND : 0) |
           (flags & FILE_TRUNCATE ? O_TRUNC : 0) | (flags & FILE_EXCLUSIVE ? O_EXCL : 0);
}

static int read_into(struct buffer *answer, int fd, uint64_t offset, size_t size) {
    char *bytes = buffer_reserve(answer, size);
    size_t done = 0;
    for (ssize_t length = 1; done < size && length; done += length)
        if ((length = pread(fd, bytes + done, size - done, offset + done)) < 0)
            return errno;
    answer->end += done;
    return 0;
}

static bool has_little_space(int fd) {
    struct statvfs system;
    return fstatvfs(fd, &system) == 0 && system.f_blocks &&
           system.f_bavail * system.f_frsize < LITTLE_SPACE;
}

void ask_file_server(int fd) {
    statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &(struct statx){0});
}

static bool has_changed(const struct handle *handle) {
    struct stat now;
    const struct stat *then = &handle->opened;
    return fstat(handle->fd, &now) < 0 || handle->modifications != handle->node->modifications ||
           now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != then->st_mtim.tv_nsec;
}

static void add_handle(struct call *call, struct node *node, int fd, const struct stat *opened) {
    uint32_t flags = call->request.flags;
    struct handle *handle = allocate(sizeof *handle);
    *handle = (struct handle){.next = node->handles, .node = node, .fd = fd, .opened = *opened};
    handle->nfs_lock_fd = -1;
    handle->reads = flags & FILE_READ;
    handle->writes = flags & FILE_WRITE;
    handle->appends = flags & FILE_APPEND;
    handle->modifications = node->modifications;
    node->handles = handle;
    node->references++;
    table_add(&handles, &handle->by_number, call->request.handle);
    unwatched_note_open();
    if (flags & FILE_WRITE && has_little_space(fd))
        call->reply.flags |= REPLY_LITTLE_SPACE;
    size_t size = opened->st_size > VIEW_SMALL_FILE ? FIRST_BYTES : opened->st_size + 1;
    if (!(flags & FILE_FIRST_BYTES) || read_into(call->answer, fd, 0, size) != 0 ||
        has_changed(handle))
        call->answer->end = 0;
    else if (call->answer->end < size)
        call->reply.flags |= REPLY_WHOLE_FILE;
}

int on_open(struct call *call) {
    struct node *node = call->node;
    struct fd_path path = fd_path(call->fd);
    struct stat opened;
    uint32_t flags = call->request.flags;
    if (handle_numbered(call->request.handle) ||
        !(S_ISREG(node->key.type) || S_ISDIR(node->key.type)))
        return EINVAL;
    if (flags & FILE_EXECUTE && access(path.text, X_OK) < 0)
        return errno;
    int fd = open(path.text, open_flags(flags));
    if (fd < 0)
        return errno;
    if (flags & FILE_TRUNCATE)
        watches_drain(&(struct own_change){.file = node});
    /* A write between these two looks then fails a read that must be of unchanged content. */
    int error = fstat(fd, &opened) < 0
                    ? errno
                    : send_attributes(node, fd, flags & FILE_TRUNCATE ? RECORD_OWN : 0);
    if (error)
        close(fd);
    else
        add_handle(call, node, fd, &opened);
    return error;
}

/* ESTALE makes the node's kernel look the name up again: another host has just put something there
   that is not a plain file. */
int on_create(struct call *call) {
    const char *name = call->name;
    struct stat opened;
    struct node *node;
    if (handle_numbered(call->request.handle) || (*name && !is_plain_name(name)))
        return EINVAL;
    int flags =
        open_flags(call->request.flags) | (*name ? O_CREAT | O_NOFOLLOW | O_NONBLOCK : O_TMPFILE);
    watch_add(call->node, call->fd);
    umask(call->request.umask);
    int fd = openat(call->fd, *name ? name : ".", flags, call->request.mode & ALLPERMS);
    if (fd < 0)
        return errno == ELOOP || errno == ENXIO ? ESTALE : errno;
    send_changed_directory(call);
    bool is_plain = fstat(fd, &opened) == 0 && S_ISREG(opened.st_mode);
    int error = is_plain ? send_entry_of(call->node, name, fd, &node) : ESTALE;
    if (error) {
        close(fd);
        return error;
    }
    call->reply.value = node->number;
    add_handle(call, node, fd, &opened);
    return 0;
}

int on_close(struct call *call) {
    struct handle *handle = call->handle;
    struct node *node = handle->node;
    struct handle **at = &node->handles;
    while (*at != handle)
        at = &(*at)->next;
    *at = handle->next;
    locks_close(handle);
    turn_end_if_unused(node);
    table_remove(&handles, &handle->by_number);
    if (!S_ISDIR(node->key.type)) { /* It may have been removed, and its space must come free. */
        close_scoped(&node->fd);
        node->fd = -1;
    }
    SCOPED int written = handle->writes ? open(fd_path(handle->fd).text, O_PATH | O_CLOEXEC) : -1;
    int error = error_of(close(handle->fd)); /* NFS may report a failed write only now. */
    if (written >= 0) {
        watches_drain(&(struct own_change){.file = node});
        send_attributes(node, written, RECORD_OWN);
    }
    if (error)
        add_path(call->answer, written);
    node->references--;
    node_release(node);
    free(handle);
    return error;
}

int on_locate(struct call *call) {
    add_path(call->answer, call->handle->fd);
    return send_attributes(call->handle->node, call->handle->fd, 0);
}

int on_read(struct call *call) {
    struct handle *handle = call->handle;
    if (call->request.size > VIEW_TRANSFER_MAX)
        return EINVAL;
    handle->node->news_sent = 0; /* The client has pages again, which the next change outdates. */
    handle->node->bytes_read += call->request.size;
    int error = read_into(call->answer, handle->fd, call->request.offset, call->request.size);
    if (!error && call->request.flags & FILE_UNCHANGED && has_changed(handle)) {
        call->answer->end = 0;
        add_path(call->answer, handle->fd);
        return ETXTBSY;
    }
    return error;
}

int send_written(struct call *call, int error) {
    struct handle *handle = call->handle;
    watches_drain(&(struct own_change){.file = handle->node});
    send_attributes(handle->node, handle->fd, RECORD_OWN);
    if (error)
        add_path(call->answer, handle->fd);
    return error;
}

/* A program can change the flag with fcntl(), which FUSE does not report. */
int set_appending(struct handle *handle, bool appends) {
    if (handle->appends != appends && fcntl(handle->fd, F_SETFL, appends ? O_APPEND : 0) < 0)
        return errno;
    handle->appends = appends;
    return 0;
}

int on_write(struct call *call) {
    uint64_t *done = &call->reply.value;
    if (call->request.flags & FILE_WRITTEN) {
        *done = call->request.size;
        ask_file_server(call->handle->fd);
        return send_written(call, 0);
    }
    int error = set_appending(call->handle, call->request.flags & FILE_APPEND);
    while (!error && *done < call->length) {
        ssize_t length = pwrite(call->handle->fd, call->data + *done, call->length - *done,
                                call->request.offset + *done);
        error = length < 0 ? errno : length ? 0 : EIO;
        *done += error ? 0 : length;
    }
    return send_written(call, error);
}

int on_allocate(struct call *call) {
    const struct view_request *request = &call->request;
    int result = fallocate(call->handle->fd, request->mode, request->offset, request->size);
    return send_written(call, error_of(result));
}

int on_seek(struct call *call) {
    off_t offset = lseek(call->handle->fd, call->request.offset, call->request.mode);
    call->reply.value = offset;
    return error_of(offset);
}

int on_copy(struct call *call) {
    const struct handle *source = handle_numbered(call->request.other);
    int64_t given;
    if (!source || call->length != sizeof given)
        return EINVAL;
    memcpy(&given, call->data, sizeof given);
    off64_t from = given, to = call->request.offset;
    size_t size = call->request.size < COPY_MAX ? call->request.size : COPY_MAX;
    ssize_t length = copy_file_range(source->fd, &from, call->handle->fd, &to, size, 0);
    call->reply.value = length;
    return send_written(call, error_of(length));
}

/* A call that takes long, on a descriptor of its own. */
struct slow_call {
    struct task task;
    struct view_request request;
    int fd, error;
    uint8_t digest[BLAKE2B_SIZE];
};

static void run_slow_call(struct task *task) {
    struct slow_call *slow = (struct slow_call *)task;
    if (slow->request.type == REQUEST_DIGEST)
        slow->error = blake2b_file(slow->fd, slow->digest) ? 0 : errno;
    else
        slow->error = error_of(slow->request.flags ? fdatasync(slow->fd) : fsync(slow->fd));
}

static void finish_slow_call(struct task *task) {
    struct slow_call *slow = (struct slow_call *)task;
    bool is_digest = slow->request.type == REQUEST_DIGEST;
    const struct handle *handle = handle_numbered(slow->request.handle);
    if (is_digest && !slow->error && (!handle || has_changed(handle)))
        slow->error = ETXTBSY;
    send_reply(slow->request.id, (struct view_reply){.error = slow->error}, slow->digest,
               is_digest ? sizeof slow->digest : 0);
    close(slow->fd);
    free(slow);
}

static int start_slow_call(const struct call *call, int fd) {
    if (fd < 0)
        return errno;
    struct slow_call *slow = allocate(sizeof *slow);
    *slow = (struct slow_call){{run_slow_call, finish_slow_call, 0}, call->request, .fd = fd};
    background_run(&slow->task);
    return REPLY_LATER;
}

int on_digest(struct call *call) {
    return start_slow_call(call, fcntl(call->handle->fd, F_DUPFD_CLOEXEC, 0));
}

int on_fsync(struct call *call) {
    const struct handle *handle = call->node->handles;
    return start_slow_call(
        call, handle ? fcntl(handle->fd, F_DUPFD_CLOEXEC, 0)
                     : open(fd_path(call->fd).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}
