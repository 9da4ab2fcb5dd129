/* Opens and closes files.

   Every open of a data file asks the master, since inotify does not hear of writes through a
   mapping. The reply has a small file's bytes, so reading one takes one round trip, which
   open_ahead.c may have made already. Software is opened from a copy on the node, and reaches the
   server only if it is locked or written. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

enum { OPENED_BY_EXEC = 040, OPEN_WITHOUT_FLUSH = 1 << 5 };

static bool can_show_changes(const struct handle *handle) {
    return handle->flags & FILE_READ && !handle->is_program && !handle->is_directory;
}

static void give_node(struct handle *handle, struct node *node) {
    handle->node = node;
    handle->next = node->handles;
    node->handles = handle;
    node->holds++;
}

uint64_t handle_next_number(void) {
    static uint64_t last_number;
    return ++last_number;
}

struct handle *handle_new(const struct operation *operation, struct node *node, uint32_t flags) {
    struct handle *handle = allocate(sizeof *handle);
    *handle =
        (struct handle){.number = handle_next_number(), .holds = 1, .flags = flags, .copy_fd = -1};
    handle->pid = operation->header.pid;
    if (node) {
        handle->is_directory = S_ISDIR(node->attributes.mode);
        handle->is_program = !(flags & (FILE_WRITE | FILE_TRUNCATE)) && !handle->is_directory &&
                             (flags & FILE_EXECUTE || node->is_library);
        give_node(handle, node);
    }
    shared->open_files += can_show_changes(handle);
    return handle;
}

void handle_let_go(struct handle *handle) {
    if (--handle->holds)
        return;
    bulk_end(handle);
    if (handle->node)
        node_let_go(handle->node);
    free(handle);
}

/* If the file has gone meanwhile, the copy is the last that is known of it. */
static void finish_attaching(struct call *call, const struct answer *answer) {
    struct handle *handle = call->handle;
    if (answer->error) {
        handle->is_attached = false;
        handle->reads_copy = handle->copy_fd >= 0;
    }
}

void handle_attach(struct handle *handle) {
    if (handle->is_attached || handle->node->is_local)
        return;
    handle->is_attached = true;
    ask(&(struct operation){.node = handle->node}, handle,
        (struct view_request){.type = REQUEST_OPEN, .flags = FILE_READ}, NULL, 0, finish_attaching);
}

static void finish_closing(struct call *call, const struct answer *answer) {
    count_change(-1);
    if (answer->error && call->handle->flags & FILE_WRITE && !call->handle->has_failed)
        failure_add(call->handle->pid, "a write to %.*s failed: %s", (int)answer->length,
                    answer->data, strerror(answer->error));
}

/* The kernel tells of a close only after the program has gone on. */
void handle_mark_noticeable(struct handle *handle) {
    shared->unflushed += !handle->is_noticeable;
    handle->is_noticeable = true;
}

/* Whoever removes a file on NFS notices too that it is still open. */
void handle_detach(struct handle *handle) {
    struct view_request request = {.type = REQUEST_CLOSE, .handle = handle->number};
    const struct view_attributes *known = &handle->node->attributes;
    bool writes = handle->flags & FILE_WRITE;
    if (!handle->is_attached)
        return;
    handle->is_attached = false;
    if (!writes && !handle->is_noticeable && known->traits & TRAIT_WATCHED)
        return tell(request);
    count_change(1);
    ask_soon(&(struct operation){.node = handle->node}, handle, request, NULL, 0, finish_closing);
    if (handle->is_noticeable)
        server_hurry();
}

void handle_close(struct handle *handle) {
    struct node *node = handle->node;
    shared->open_files -= can_show_changes(handle);
    if (node) {
        struct handle **at = &node->handles;
        while (*at != handle)
            at = &(*at)->next;
        *at = handle->next;
        node->has_record_locks &= node->handles != NULL;
        node->has_turn &= node->handles != NULL;
        handle_detach(handle);
        base_end_if_unused(node);
    }
    shared->unflushed -= handle->is_noticeable;
    reads_end(handle);
    listing_release(handle->listing);
    if (handle->copy_fd >= 0)
        close(handle->copy_fd);
    handle->copy_fd = -1;
    handle_let_go(handle);
}

bool files_run_as_program(const struct node *node) {
    for (const struct handle *handle = node->handles; handle; handle = handle->next)
        if (handle->is_program && handle->is_open)
            return true;
    return false;
}

static void leave_copies(struct node *node) {
    for (struct handle *handle = node->handles; handle; handle = handle->next) {
        if (handle->reads_copy) {
            handle->reads_copy = false;
            handle_attach(handle);
        }
    }
}

void files_on_change(struct node *node, bool was_written) {
    if (S_ISDIR(node->attributes.mode) || files_run_as_program(node) || node->has_turn)
        return;
    if (was_written)
        leave_copies(node);
    if (node->handles)
        drop_pages(node);
}

/* The kernel has refused this for a running executable. A library changes as it would on a disk. */
void files_before_own_change(struct node *node) {
    for (struct handle *handle = node->handles; handle; handle = handle->next) {
        shared->open_files += handle->is_program;
        handle->is_program = false;
    }
    leave_copies(node);
    node->edition++;
    node->paged_version = 0;
}

/* Through the kernel's pages an append would be cut at their edges, and land where this node thinks
   that the file ends. Other writes stay out of them if the kernel can still map the file then. */
static struct fuse_open_out opened_as(struct handle *handle) {
    struct node *node = handle->node;
    bool writes = handle->flags & FILE_WRITE;
    bool is_certain = !writes && (handle->reads_copy || node->attributes.traits & TRAIT_DORMANT ||
                                  handle->is_program);
    bool keeps_pages = is_certain && node->paged_version == node_version(node) &&
                       node->attributes.traits & TRAIT_SETTLED;
    keeps_pages |= !writes && files_run_as_program(node);
    node->edition += !keeps_pages;
    node->paged_version =
        is_certain && node->attributes.traits & TRAIT_SETTLED ? node_version(node) : 0;
    handle->is_direct = writes && (handle->flags & FILE_APPEND || kernel_maps_direct_files);
    handle->is_open = true;
    if (writes && node->attributes.mode & 0111)
        handle_mark_noticeable(handle);
    if (handle->flags & FILE_TRUNCATE)
        base_truncate(node, 0);
    return (struct fuse_open_out){
        .fh = (uintptr_t)handle,
        .open_flags = (keeps_pages ? FOPEN_KEEP_CACHE : 0) |
                      (handle->is_direct ? FOPEN_DIRECT_IO : 0) |
                      (handle->reads_copy ? OPEN_WITHOUT_FLUSH : 0),
    };
}

void reply_open(const struct operation *operation, struct handle *handle) {
    struct fuse_open_out opened = opened_as(handle);
    reply(operation, &opened, sizeof opened);
}

static uint32_t file_flags(uint32_t flags) {
    int access = flags & O_ACCMODE;
    return (access != O_WRONLY ? FILE_READ : 0) | (access != O_RDONLY ? FILE_WRITE : 0) |
           (flags & O_APPEND ? FILE_APPEND : 0) | (flags & O_TRUNC ? FILE_TRUNCATE : 0) |
           (flags & O_EXCL ? FILE_EXCLUSIVE : 0) | (flags & OPENED_BY_EXEC ? FILE_EXECUTE : 0);
}

static bool is_worth_copying(const struct handle *handle) {
    uint32_t traits = handle->node->attributes.traits;
    return !(handle->flags & (FILE_WRITE | FILE_TRUNCATE)) && traits & TRAIT_SETTLED &&
           (handle->is_program || traits & TRAIT_SOFTWARE);
}

/* ESTALE makes the kernel look the name up again. */
static void finish_opening(struct call *call, const struct answer *answer) {
    struct handle *handle = call->handle;
    handle->is_attached = !answer->error;
    handle->has_little_space = answer->flags & REPLY_LITTLE_SPACE;
    if (answer->error || handle->node->is_retired) {
        handle_close(handle);
        reply_error(&call->operation, answer->error ? answer->error : ESTALE);
    } else if (!is_worth_copying(handle) || !software_copy(&call->operation, handle, answer)) {
        reply_open(&call->operation, handle);
        if (call->request.flags & FILE_FIRST_BYTES && !handle->reads_copy)
            reads_keep_first(handle, answer);
    }
}

/* A program whose file has been overwritten may open itself again, by /proc/self/exe. */
static int find_copy(const struct handle *handle) {
    const struct node *node = handle->node;
    uint32_t needed = TRAIT_READABLE | (handle->flags & FILE_EXECUTE ? TRAIT_EXECUTABLE : 0);
    for (const struct handle *other = node->handles; node->is_retired && other; other = other->next)
        if (other->reads_copy && !(handle->flags & (FILE_WRITE | FILE_TRUNCATE)))
            return fcntl(other->copy_fd, F_DUPFD_CLOEXEC, 0);
    bool is_known = node->is_fresh && !node->is_retired && !node->unanswered_writes;
    bool may = is_known && is_worth_copying(handle) && (node->attributes.traits & needed) == needed;
    return may ? software_find_copy(node) : -1;
}

static uint32_t flags_of_open(const struct operation *operation) {
    return file_flags(((const struct fuse_open_in *)operation->body)->flags);
}

void files_open_with(const struct operation *operation, uint64_t number, const struct answer *answer) {
    struct handle *handle = handle_new(operation, operation->node, FILE_READ);
    handle->number = number;
    handle->is_attached = true;
    open_ahead_note_open(operation->node);
    reply_open(operation, handle);
    reads_keep_first(handle, answer);
}

void files_open(const struct operation *operation) {
    struct node *node = operation->node;
    uint32_t flags = flags_of_open(operation);
    bool may_be_copied =
        node->attributes.traits & TRAIT_SOFTWARE || node->is_library || flags & FILE_EXECUTE;
    if (may_be_copied && node->is_fresh && !coherence_allows(operation, false))
        return;
    struct handle *handle = handle_new(operation, node, flags);
    if ((handle->reads_copy = (handle->copy_fd = find_copy(handle)) >= 0))
        return reply_open(operation, handle);
    if (node->is_retired) {
        handle_close(handle);
        return reply_error(operation, ESTALE);
    }
    if (flags & (FILE_WRITE | FILE_TRUNCATE))
        files_before_own_change(node);
    bool has_content = node->has_pages && node->paged_version == node_version(node);
    flags |= flags & FILE_READ && !has_content ? FILE_FIRST_BYTES : 0;
    ask(operation, handle, (struct view_request){.type = REQUEST_OPEN, .flags = flags}, NULL, 0,
        finish_opening);
    open_ahead_note_open(node);
}

void on_open(const struct operation *operation) {
    if (flags_of_open(operation) != FILE_READ || !open_ahead_takes(operation))
        files_open(operation);
}

static void finish_creating(struct call *call, const struct answer *answer) {
    struct handle *handle = call->handle;
    struct node *node = answer->error ? NULL : node_numbered(answer->value);
    if (!node) {
        handle_close(handle);
        return reply_error(&call->operation, answer->error ? answer->error : EIO);
    }
    files_before_own_change(node);
    give_node(handle, node);
    open_ahead_note_open(node);
    handle->is_attached = true;
    handle->has_little_space = answer->flags & REPLY_LITTLE_SPACE;
    struct fuse_entry_out entry = entry_for(&call->operation, node);
    struct fuse_open_out opened = opened_as(handle);
    reply_parts(&call->operation,
                (struct iovec[]){{&entry, sizeof entry}, {&opened, sizeof opened}}, 2);
    if (call->request.flags & FILE_FIRST_BYTES)
        reads_keep_first(handle, answer);
}

void on_create(const struct operation *operation) {
    const struct fuse_create_in *asked = operation->body;
    const char *name = operation->header.opcode == FUSE_CREATE ? (const char *)(asked + 1) : "";
    struct view_request request = {
        .type = REQUEST_CREATE,
        .flags = file_flags(asked->flags),
        .mode = asked->mode,
        .umask = asked->umask,
    };
    struct handle *handle = handle_new(operation, NULL, request.flags);
    request.flags |= request.flags & FILE_READ ? FILE_FIRST_BYTES : 0;
    ask(operation, handle, request, name, strlen(name) + 1, finish_creating);
}

static void finish_syncing(struct call *call, const struct answer *answer) {
    int error = call->handle->write_error;
    reply_error(&call->operation, error ? error : answer->error);
}

/* Closing any descriptor of a file drops the process's fcntl() locks on it. */
void on_flush(const struct operation *operation) {
    const struct fuse_flush_in *asked = operation->body;
    struct handle *handle = kernel_handle(asked->fh);
    struct view_request request = {.type = REQUEST_DROP_LOCKS, .other = asked->lock_owner};
    if (handle->is_noticeable && !mappings_are_written_back(operation, false))
        return;
    if (handle->unanswered_writes || operation->node->has_record_locks)
        ask(operation, handle, request, NULL, 0, finish_syncing);
    else
        reply_error(operation, handle->write_error);
}

void on_release(const struct operation *operation) {
    handle_close(kernel_handle(((const struct fuse_release_in *)operation->body)->fh));
    reply_error(operation, 0);
}

void on_fsync(const struct operation *operation) {
    const struct fuse_fsync_in *asked = operation->body;
    struct view_request request = {.type = REQUEST_FSYNC, .flags = asked->fsync_flags & 1};
    ask(operation, kernel_handle(asked->fh), request, NULL, 0, finish_syncing);
}
