/* The operations that read and change what is known about a file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "viewfs.h"

/* Programs take it for the size of their buffers. The node's own files here are all root's. */
static uint32_t block_size_of(const struct node *node) {
    const struct view_attributes *known = &node->attributes;
    if (!settings.has_one_user || (known->uid == settings.uid && known->gid == settings.gid))
        return VIEW_BLOCK;
    return node->is_local || (!known->uid && !known->gid) ? VIEW_ROOTS_BLOCK : VIEW_OTHERS_BLOCK;
}

struct fuse_attr attributes_for(const struct node *node) {
    const struct view_attributes *known = &node->attributes;
    uint32_t major = major(known->special_device), minor = minor(known->special_device);
    return (struct fuse_attr){
        .ino = view_inode_number(known->device, known->inode),
        .size = known->size,
        .blocks = known->blocks,
        .atime = known->accessed.seconds,
        .mtime = known->modified.seconds,
        .ctime = known->changed.seconds,
        .atimensec = known->accessed.nanoseconds,
        .mtimensec = known->modified.nanoseconds,
        .ctimensec = known->changed.nanoseconds,
        .mode = known->mode,
        .nlink = known->links,
        .uid = settings.has_one_user ? settings.uid : known->uid,
        .gid = settings.has_one_user ? settings.gid : known->gid,
        .rdev = (minor & 0xff) | major << 8 | (minor & ~0xffu) << 12,
        .blksize = block_size_of(node),
    };
}

/* A file that is gone can still be open here, from a copy or with O_PATH. */
static void finish_describing(struct call *call, const struct answer *answer) {
    struct node *node = call->operation.node;
    if (answer->error && answer->error != ESTALE && !node->is_fixed)
        return reply_error(&call->operation, answer->error);
    call->operation.is_described = true;
    kernel_dispatch(&call->operation);
}

bool has_attributes(const struct operation *operation) {
    const struct node *node = operation->node;
    if (operation->is_described || node->is_local || node->is_retired)
        return true;
    if (node->is_fresh && !node->unanswered_writes)
        return coherence_allows(operation, false);
    ask(operation, NULL, (struct view_request){.type = REQUEST_DESCRIBE}, NULL, 0,
        finish_describing);
    return false;
}

static void reply_attributes(const struct operation *operation) {
    struct fuse_attr_out out = {
        .attr_valid_nsec = lease_attributes(operation->node),
        .attr = attributes_for(operation->node),
    };
    reply(operation, &out, sizeof out);
}

void on_getattr(const struct operation *operation) {
    if (has_attributes(operation))
        reply_attributes(operation);
}

static struct view_time time_for(uint32_t valid, uint32_t given, uint32_t now, int64_t seconds,
                                 int64_t nanoseconds) {
    return (struct view_time){seconds, valid & now     ? UTIME_NOW
                                       : valid & given ? nanoseconds
                                                       : UTIME_OMIT};
}

static void finish_change(struct call *call, const struct answer *answer) {
    if (answer->error)
        return reply_error(&call->operation, answer->error);
    if (call->request.flags & CHANGE_SIZE)
        base_truncate(call->operation.node, call->request.size);
    reply_attributes(&call->operation);
}

void on_setattr(const struct operation *operation) {
    const struct fuse_setattr_in *asked = operation->body;
    uint32_t valid = asked->valid;
    if (valid & FATTR_SIZE) {
        files_before_own_change(operation->node);
        /* The truncation sets the time itself, also for one who may not. */
        valid &= valid & FATTR_MTIME_NOW ? ~(FATTR_MTIME | FATTR_MTIME_NOW) : ~0;
    }
    struct view_change change = {
        .uid = valid & FATTR_UID ? asked->uid : UINT32_MAX,
        .gid = valid & FATTR_GID ? asked->gid : UINT32_MAX,
        .accessed = time_for(valid, FATTR_ATIME, FATTR_ATIME_NOW, asked->atime, asked->atimensec),
        .modified = time_for(valid, FATTR_MTIME, FATTR_MTIME_NOW, asked->mtime, asked->mtimensec),
    };
    struct view_request request = {
        .type = REQUEST_CHANGE, .size = asked->size, .mode = asked->mode};
    request.flags = (valid & FATTR_MODE ? CHANGE_MODE : 0) |
                    (valid & FATTR_SIZE ? CHANGE_SIZE : 0) |
                    (valid & (FATTR_UID | FATTR_GID) ? CHANGE_OWNER : 0) |
                    (valid & (FATTR_ATIME | FATTR_MTIME) ? CHANGE_TIMES : 0);
    struct handle *handle = valid & FATTR_FH ? kernel_handle(asked->fh) : NULL;
    ask(operation, handle, request, &change, sizeof change, finish_change);
}

static void finish_readlink(struct call *call, const struct answer *answer) {
    struct node *node = call->operation.node;
    if (answer->error)
        return reply_error(&call->operation, answer->error);
    free(node->link_target);
    node->link_target = duplicate(answer->data, answer->length);
    reply(&call->operation, answer->data, answer->length);
}

void on_readlink(const struct operation *operation) {
    const char *target = operation->node->link_target;
    if (target)
        reply(operation, target, strlen(target));
    else
        ask(operation, NULL, (struct view_request){.type = REQUEST_READLINK}, NULL, 0,
            finish_readlink);
}

/* Every chdir() asks, so the usual answers come from memory. */
void on_access(const struct operation *operation) {
    uint32_t mode = ((const struct fuse_access_in *)operation->body)->mask;
    uint32_t traits = operation->node->attributes.traits;
    if (mode & W_OK) {
        ask(operation, NULL, (struct view_request){.type = REQUEST_ACCESS, .mode = mode}, NULL, 0,
            pass_error_on);
    } else if (!mode || has_attributes(operation)) {
        uint32_t rights =
            (traits & TRAIT_READABLE ? R_OK : 0) | (traits & TRAIT_EXECUTABLE ? X_OK : 0);
        reply_error(operation, mode & ~rights ? EACCES : 0);
    }
}

static void finish_statfs(struct call *call, const struct answer *answer) {
    struct view_space space = {0};
    if (answer->error && !call->operation.node->is_fixed)
        return reply_error(&call->operation, answer->error);
    memcpy(&space, answer->data, smaller(answer->length, sizeof space));
    struct fuse_statfs_out out = {{
        .blocks = space.blocks,
        .bfree = space.free_blocks,
        .bavail = space.available_blocks,
        .files = space.files,
        .ffree = space.free_files,
        .bsize = space.block_size,
        .frsize = space.fragment_size,
        .namelen = space.name_length,
    }};
    reply(&call->operation, &out, sizeof out);
}

void on_statfs(const struct operation *operation) {
    struct operation about = *operation;
    about.node = about.node->is_local ? root_node : about.node;
    ask(&about, NULL, (struct view_request){.type = REQUEST_STATFS}, NULL, 0, finish_statfs);
}

static void reply_xattr(const struct operation *operation, const char *bytes, uint32_t length) {
    if (((const struct fuse_getxattr_in *)operation->body)->size)
        reply(operation, bytes, length);
    else
        reply(operation, &(struct fuse_getxattr_out){.size = length},
              sizeof(struct fuse_getxattr_out));
}

static void finish_getxattr(struct call *call, const struct answer *answer) {
    if (answer->error)
        reply_error(&call->operation, answer->error);
    else
        reply_xattr(&call->operation, answer->data,
                    call->request.size ? answer->length : answer->value);
}

/* `ls -l` asks about each file's ACL and label, and the kernel about capabilities, which have no
   effect in a view. */
void on_getxattr(const struct operation *operation) {
    const struct fuse_getxattr_in *asked = operation->body;
    const struct node *node = operation->node;
    const char *name = operation->header.opcode == FUSE_GETXATTR ? (const char *)(asked + 1) : NULL;
    bool is_routine =
        !name || strncmp(name, "security.", 9) == 0 || strncmp(name, "system.posix_acl_", 17) == 0;
    bool has_none = is_routine && node->is_fresh && node->attributes.traits & TRAIT_NO_XATTRS;
    if (name && strcmp(name, "security.capability") == 0)
        return reply_error(operation, ENODATA);
    if (name && strcmp(name, VIEW_OWNER) == 0) {
        struct view_owner owner = {node->attributes.uid, node->attributes.gid};
        return reply_xattr(operation, (const char *)&owner, sizeof owner);
    }
    if (!has_none && !node->is_local) {
        struct view_request request = {.type = name ? REQUEST_GET_XATTR : REQUEST_LIST_XATTRS,
                                       .size = asked->size};
        ask(operation, NULL, request, name, name ? strlen(name) + 1 : 0, finish_getxattr);
    } else if (coherence_allows(operation, false)) {
        name ? reply_error(operation, ENODATA) : reply_xattr(operation, NULL, 0);
    }
}

static void change_owner(const struct operation *operation, const char *value) {
    struct view_owner owner;
    memcpy(&owner, value, sizeof owner);
    struct view_change change = {.uid = owner.uid, .gid = owner.gid};
    struct view_request request = {.type = REQUEST_CHANGE, .flags = CHANGE_OWNER};
    ask(operation, NULL, request, &change, sizeof change, pass_error_on);
}

/* The size and the flags come first in every version of the request. */
void on_setxattr(const struct operation *operation) {
    const uint32_t *size_and_flags = operation->body;
    bool sets = operation->header.opcode == FUSE_SETXATTR;
    size_t head = sets ? 2 * sizeof *size_and_flags : 0;
    const char *name = (const char *)operation->body + head;
    if (sets && *size_and_flags == sizeof(struct view_owner) && strcmp(name, VIEW_OWNER) == 0)
        return change_owner(operation, name + sizeof VIEW_OWNER);
    struct view_request request = {.type = sets ? REQUEST_SET_XATTR : REQUEST_REMOVE_XATTR};
    request.flags = sets ? size_and_flags[1] : 0;
    ask(operation, NULL, request, name, operation->length - head, pass_error_on);
}
