/* The operations that look up, make and remove names. */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "viewfs.h"

enum { FIXED_LEASE_SECONDS = 24 * 3600 };

struct fuse_entry_out entry_for(const struct operation *operation, struct node *node) {
    struct fuse_entry_out entry = {
        .nodeid = kernel_id(node),
        .entry_valid = node->is_fixed ? FIXED_LEASE_SECONDS : 0,
        .entry_valid_nsec = node->is_fixed ? 0 : lease_name(node),
        .attr_valid_nsec = lease_attributes(node),
        .attr = attributes_for(node),
    };
    node->lookups++;
    if (S_ISFIFO(node->attributes.mode) && operation->header.opcode == FUSE_LOOKUP)
        pipes_note_lookup(operation->header.pid, node, operation->body);
    return entry;
}

void reply_entry(const struct operation *operation, struct node *node) {
    struct fuse_entry_out entry = entry_for(operation, node);
    reply(operation, &entry, sizeof entry);
}

static void reply_found(const struct operation *operation, struct node *node, bool is_watched) {
    struct fuse_entry_out missing = {0};
    if (node || (node = node_file_find(operation->node, operation->body)))
        reply_entry(operation, node);
    else if (is_watched && (missing.entry_valid_nsec = lease_missing_name(operation)))
        reply(operation, &missing, sizeof missing);
    else
        reply_error(operation, ENOENT);
}

static void finish_lookup(struct call *call, const struct answer *answer) {
    const struct entry *entry = entry_find(call->operation.node, call->operation.body);
    if (answer->error && answer->error != ENOENT)
        reply_error(&call->operation, answer->error);
    else
        reply_found(&call->operation, entry && !answer->error ? entry->node : NULL, false);
}

/* A directory on the way to something else needs no fresh attributes: stat() asks for them itself.
 */
static bool is_known(const struct node *directory, const struct entry *entry) {
    if (!entry || !entry->is_fresh)
        return !entry && directory->is_complete;
    const struct node *node = entry->node;
    return !node || S_ISDIR(node->attributes.mode) || (node->is_fresh && !node->unanswered_writes);
}

void on_lookup(const struct operation *operation) {
    const char *name = operation->body;
    const struct node *directory = operation->node;
    const struct entry *entry = entry_find(directory, name);
    struct node *node = entry ? entry->node : NULL;
    bool is_software = directory->system_path || directory->attributes.traits & TRAIT_SOFTWARE;
    if (node && node->is_fixed)
        reply_entry(operation, node);
    else if (!is_known(directory, entry) || strlen(name) > NAME_MAX)
        ask(operation, NULL, (struct view_request){.type = REQUEST_LOOKUP}, name, strlen(name) + 1,
            finish_lookup);
    else if (coherence_allows(operation, !is_software && !(node && S_ISDIR(node->attributes.mode))))
        reply_found(operation, node, true);
}

/* The context is the place of the name in the operation's body. */
static void finish_making(struct call *call, const struct answer *answer) {
    const struct operation *operation = &call->operation;
    const char *name = (const char *)operation->body + (uintptr_t)call->context;
    const struct entry *entry = entry_find(operation->node, name);
    if (answer->error || !entry || !entry->node)
        return reply_error(operation, answer->error ? answer->error : ESTALE);
    entry->node->is_made_here = true;
    reply_entry(operation, entry->node);
}

static void make(const struct operation *operation, struct view_request request, size_t name_at) {
    const char *name = (const char *)operation->body + name_at;
    ask(operation, NULL, request, name, operation->length - name_at, finish_making)->context =
        (void *)name_at;
}

/* No device can be made, as for any user but root. */
void on_mknod(const struct operation *operation) {
    const struct fuse_mknod_in *asked = operation->body;
    if (S_ISCHR(asked->mode) || S_ISBLK(asked->mode))
        return reply_error(operation, EPERM);
    struct view_request request = {
        .type = REQUEST_MKNOD, .mode = asked->mode, .umask = asked->umask};
    make(operation, request, sizeof *asked);
}

void on_mkdir(const struct operation *operation) {
    const struct fuse_mkdir_in *asked = operation->body;
    struct view_request request = {
        .type = REQUEST_MKDIR, .mode = asked->mode, .umask = asked->umask};
    make(operation, request, sizeof *asked);
}

void on_symlink(const struct operation *operation) {
    make(operation, (struct view_request){.type = REQUEST_SYMLINK}, 0);
}

void on_link(const struct operation *operation) {
    const struct fuse_link_in *asked = operation->body;
    const struct node *file = kernel_node(asked->oldnodeid);
    if (file->is_local)
        return reply_error(operation, EXDEV);
    make(operation, (struct view_request){.type = REQUEST_LINK, .other = file->number},
         sizeof *asked);
}

/* Returns false for a name that must stay. One who reads a copy of the file may yet lock or change
   it, and the server could not find it then. */
static bool prepare_to_remove(const struct node *directory, const char *name) {
    const struct entry *entry = entry_find(directory, name);
    const struct node *node = entry ? entry->node : NULL;
    for (struct handle *handle = node ? node->handles : NULL; handle; handle = handle->next)
        if (handle->reads_copy)
            handle_attach(handle);
    return !node || !node->is_fixed;
}

void on_unlink(const struct operation *operation) {
    if (!prepare_to_remove(operation->node, operation->body))
        return reply_error(operation, EBUSY);
    uint32_t type = operation->header.opcode == FUSE_RMDIR ? REQUEST_RMDIR : REQUEST_UNLINK;
    ask(operation, NULL, (struct view_request){.type = type}, operation->body, operation->length,
        pass_error_on);
}

void on_rename(const struct operation *operation) {
    const struct fuse_rename2_in *asked = operation->body;
    bool has_flags = operation->header.opcode == FUSE_RENAME2;
    size_t head = has_flags ? sizeof *asked : sizeof(struct fuse_rename_in);
    const char *names = (const char *)operation->body + head;
    const struct node *target = kernel_node(asked->newdir);
    if (target->is_local)
        return reply_error(operation, EXDEV);
    if (!prepare_to_remove(operation->node, names) ||
        !prepare_to_remove(target, names + strlen(names) + 1))
        return reply_error(operation, EBUSY);
    struct view_request request = {
        .type = REQUEST_RENAME, .other = target->number, .flags = has_flags ? asked->flags : 0};
    ask(operation, NULL, request, names, operation->length - head, pass_error_on);
}
