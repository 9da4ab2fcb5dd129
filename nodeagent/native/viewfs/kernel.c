/* Takes the kernel's requests from the FUSE device, and gives it replies and notices. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

/* What later kernels offer has its numbers here, so that a build on an older host can use it. */
enum { SPOKEN_MINOR_VERSION = 39, OPERATION_TMPFILE = 51, OPERATIONS };
enum { KILLS_PRIVILEGES = 1 << 28, HAS_MORE_FLAGS = 1 << 30, MAPS_DIRECT_FILES = 1 << (36 - 32) };
enum { MORE_FLAGS_AT = 32, BACKGROUND_REQUESTS = 4096, PARTS_MAX = 8, MOUNT_MICROSECONDS = 100 };

bool kernel_maps_direct_files;

uint64_t kernel_id(const struct node *node) {
    return node == root_node ? FUSE_ROOT_ID : (uintptr_t)node;
}

struct node *kernel_node(uint64_t id) {
    return id == FUSE_ROOT_ID ? root_node : (struct node *)(uintptr_t)id;
}

struct handle *kernel_handle(uint64_t id) { return (struct handle *)(uintptr_t)id; }

static void send_parts(uint64_t unique, int code, const struct iovec *parts, int count) {
    struct fuse_out_header header = {sizeof header, code, unique};
    struct iovec all[1 + PARTS_MAX] = {{&header, sizeof header}};
    for (int i = 0; i < count; i++) {
        all[1 + i] = parts[i];
        header.len += parts[i].iov_len;
    }
    /* It fails only if the kernel no longer wants it, or has ended the request with an error. */
    if (writev(DEVICE_FD, all, 1 + count) < 0)
        return;
}

void reply_parts(const struct operation *operation, const struct iovec *parts, int count) {
    send_parts(operation->header.unique, 0, parts, count);
}

void reply(const struct operation *operation, const void *body, size_t length) {
    reply_parts(operation, &(struct iovec){(void *)body, length}, 1);
}

/* After one ENOSYS the kernel would never ask again. */
void reply_error(const struct operation *operation, int error) {
    error = error == ENOSYS ? EOPNOTSUPP : error < 0 || error >= 512 ? EIO : error;
    send_parts(operation->header.unique, -error, NULL, 0);
}

void pass_error_on(struct call *call, const struct answer *answer) {
    reply_error(&call->operation, answer->error);
}

void kernel_invalidate(uint64_t id, bool with_pages) {
    struct fuse_notify_inval_inode_out notice = {.ino = id, .off = with_pages ? 0 : -1};
    send_parts(0, FUSE_NOTIFY_INVAL_INODE, &(struct iovec){&notice, sizeof notice}, 1);
}

void park(struct parked **queue, const struct operation *operation) {
    while (*queue)
        queue = &(*queue)->next;
    *queue = allocate(sizeof **queue);
    (*queue)->operation = *operation;
    (*queue)->operation.body = duplicate(operation->body, operation->length);
    operation->node->holds++;
}

void resume_all(struct parked **queue, handler *resume) {
    struct parked *parked = *queue, *next;
    for (*queue = NULL; parked; parked = next) {
        next = parked->next;
        resume(&parked->operation);
        node_let_go(parked->operation.node);
        free((void *)parked->operation.body);
        free(parked);
    }
}

/* The kernel's writeback cache stays off: it would own sizes and times, and break O_APPEND. */
static void on_init(const struct operation *operation) {
    const struct fuse_init_in *offer = operation->body;
    uint32_t more_flags = 0;
    if (offer->flags & HAS_MORE_FLAGS)
        memcpy(&more_flags, &offer->flags + 1, sizeof more_flags);
    more_flags &= MAPS_DIRECT_FILES;
    kernel_maps_direct_files = more_flags;
    uint32_t wanted = FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_ATOMIC_O_TRUNC |
                      FUSE_BIG_WRITES | FUSE_DONT_MASK | FUSE_HAS_IOCTL_DIR | FUSE_PARALLEL_DIROPS |
                      FUSE_HANDLE_KILLPRIV | FUSE_MAX_PAGES | KILLS_PRIVILEGES | HAS_MORE_FLAGS;
    struct fuse_init_out accepted = {
        .major = FUSE_KERNEL_VERSION,
        .minor = SPOKEN_MINOR_VERSION,
        .max_readahead = VIEW_TRANSFER_MAX,
        .flags = offer->flags & wanted,
        .max_background = BACKGROUND_REQUESTS, /* A release is one, and must not fall behind. */
        .congestion_threshold = BACKGROUND_REQUESTS,
        .max_write = VIEW_TRANSFER_MAX,
        .time_gran = 1,
        .max_pages = VIEW_TRANSFER_MAX / sysconf(_SC_PAGESIZE),
    };
    memcpy((char *)&accepted + MORE_FLAGS_AT, &more_flags, sizeof more_flags);
    reply(operation, &accepted, offer->minor < 23 ? FUSE_COMPAT_22_INIT_OUT_SIZE : sizeof accepted);
}

static void forget(struct node *node, uint64_t count) {
    node->lookups -= count;
    node_release(node);
}

static void on_forget(const struct operation *operation) {
    forget(operation->node, ((const struct fuse_forget_in *)operation->body)->nlookup);
}

static void on_batch_forget(const struct operation *operation) {
    const struct fuse_batch_forget_in *batch = operation->body;
    const struct fuse_forget_one *each = (const void *)(batch + 1);
    for (uint32_t i = 0; i < batch->count; i++)
        forget(kernel_node(each[i].nodeid), each[i].nlookup);
}

static handler *const HANDLERS[OPERATIONS] = {
    [FUSE_INIT] = on_init,
    [FUSE_FORGET] = on_forget,
    [FUSE_BATCH_FORGET] = on_batch_forget,
    [FUSE_INTERRUPT] = on_interrupt,
    [FUSE_LOOKUP] = on_lookup,
    [FUSE_MKNOD] = on_mknod,
    [FUSE_MKDIR] = on_mkdir,
    [FUSE_SYMLINK] = on_symlink,
    [FUSE_LINK] = on_link,
    [FUSE_UNLINK] = on_unlink,
    [FUSE_RMDIR] = on_unlink,
    [FUSE_RENAME] = on_rename,
    [FUSE_RENAME2] = on_rename,
    [FUSE_OPENDIR] = on_opendir,
    [FUSE_READDIR] = on_readdir,
    [FUSE_RELEASEDIR] = on_release,
    [FUSE_FSYNCDIR] = on_fsync,
    [FUSE_GETATTR] = on_getattr,
    [FUSE_SETATTR] = on_setattr,
    [FUSE_READLINK] = on_readlink,
    [FUSE_ACCESS] = on_access,
    [FUSE_STATFS] = on_statfs,
    [FUSE_GETXATTR] = on_getxattr,
    [FUSE_LISTXATTR] = on_getxattr,
    [FUSE_SETXATTR] = on_setxattr,
    [FUSE_REMOVEXATTR] = on_setxattr,
    [FUSE_OPEN] = on_open,
    [FUSE_CREATE] = on_create,
    [OPERATION_TMPFILE] = on_create,
    [FUSE_FLUSH] = on_flush,
    [FUSE_RELEASE] = on_release,
    [FUSE_FSYNC] = on_fsync,
    [FUSE_READ] = on_read,
    [FUSE_LSEEK] = on_lseek,
    [FUSE_WRITE] = on_write,
    [FUSE_FALLOCATE] = on_fallocate,
    [FUSE_COPY_FILE_RANGE] = on_copy,
    [FUSE_GETLK] = on_lock,
    [FUSE_SETLK] = on_lock,
    [FUSE_SETLKW] = on_lock,
    [FUSE_IOCTL] = on_ioctl,
};

void kernel_dispatch(const struct operation *operation) {
    uint32_t code = operation->header.opcode;
    const struct node *node = operation->node;
    if (code >= OPERATIONS || !HANDLERS[code])
        send_parts(operation->header.unique, -ENOSYS, NULL, 0);
    else if (node == control_node && code == FUSE_GETXATTR)
        on_control(operation);
    else if (!node || !node->is_local || !on_node_file(operation))
        HANDLERS[code](operation);
}

void kernel_receive(void) {
    static char packet[VIEW_TRANSFER_MAX + 8192] __attribute__((aligned(8)));
    struct operation operation = {.body = packet + sizeof operation.header};
    ssize_t length = read(DEVICE_FD, packet, sizeof packet);
    if (length < 0 && errno == ENODEV) /* The last process has left the view. */
        _exit(0);
    if (length < 0 && errno == EPERM) /* The mounter has yet to mount it. */
        usleep(MOUNT_MICROSECONDS);
    else if (length < 0 && errno != EAGAIN && errno != EINTR && errno != ENOENT)
        err(1, "cannot read /dev/fuse");
    if (length < (ssize_t)sizeof operation.header)
        return;
    memcpy(&operation.header, packet, sizeof operation.header);
    operation.length = length - sizeof operation.header;
    operation.node = kernel_node(operation.header.nodeid);
    if (operation.header.opcode != FUSE_ACCESS && operation.header.opcode != FUSE_GETATTR)
        pipes_note_activity(operation.header.pid);
    kernel_dispatch(&operation);
}
