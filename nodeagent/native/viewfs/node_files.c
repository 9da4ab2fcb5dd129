/* Shows what root has installed on the node alone, such as a GPU's driver, where the master has
   nothing in a system tree. Such a file can only be read, and is not listed in the master's
   directory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

enum { UNMAPPED_UID = 65534 }; /* What root is in a user namespace. */

static struct table by_path;

static struct view_attributes attributes_of(const char *path, const struct stat *status) {
    return (struct view_attributes){
        .device = status->st_dev,
        .inode = status->st_ino,
        .size = status->st_size,
        .blocks = status->st_blocks,
        .accessed = {status->st_atim.tv_sec, status->st_atim.tv_nsec},
        .modified = {status->st_mtim.tv_sec, status->st_mtim.tv_nsec},
        .changed = {status->st_ctim.tv_sec, status->st_ctim.tv_nsec},
        .mode = status->st_mode,
        .links = status->st_nlink,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .traits = TRAIT_SETTLED | (access(path, R_OK) == 0 ? TRAIT_READABLE : 0) |
                  (access(path, X_OK) == 0 ? TRAIT_EXECUTABLE : 0),
    };
}

/* Root may be there to install that very file on the master, so it gets none of these. */
struct node *node_file_find(const struct node *directory, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    if (!directory->system_path || settings.uid == 0 ||
        snprintf(path, sizeof path, "%s/%s", directory->system_path, name) >= (int)sizeof path ||
        lstat(path, &status) < 0 || status.st_uid != (settings.has_one_user ? UNMAPPED_UID : 0))
        return NULL;
    uint64_t version =
        status.st_ino ^ (S_ISDIR(status.st_mode) ? 0 : (uint64_t)status.st_ctim.tv_nsec << 32);
    uint64_t key = table_hash(version, path, strlen(path));
    struct link *link = table_find(&by_path, key);
    while (link && strcmp(CONTAINER(link, struct node, link)->system_path, path) != 0)
        link = table_find_next(link);
    struct node *node = link ? CONTAINER(link, struct node, link) : node_new();
    if (!link) {
        node->is_local = true;
        node->system_path = duplicate(path, strlen(path));
        table_add(&by_path, &node->link, key);
    }
    node->attributes = attributes_of(path, &status);
    return node;
}

void node_file_forget(struct node *node) { table_remove(&by_path, &node->link); }

struct listing *node_file_list(const struct node *directory) {
    struct buffer bytes = {0};
    DIR *entries = opendir(directory->system_path);
    for (struct dirent *entry; entries && (entry = readdir(entries));) {
        uint64_t inode = view_inode_number(directory->attributes.device, entry->d_ino);
        buffer_add(&bytes, &inode, sizeof inode);
        buffer_add(&bytes, &entry->d_type, 1);
        buffer_add(&bytes, entry->d_name, strlen(entry->d_name) + 1);
    }
    if (entries)
        closedir(entries);
    struct listing *listing = listing_new(bytes.bytes, bytes.end);
    free(bytes.bytes);
    return listing;
}

/* The control file is one of these too. It has no path, and is empty. */
static void open_file(const struct operation *operation) {
    const char *path = operation->node->system_path;
    if (((const struct fuse_open_in *)operation->body)->flags & (O_ACCMODE | O_TRUNC))
        return reply_error(operation, EACCES);
    int fd = open(path ? path : "/dev/null", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return reply_error(operation, errno);
    struct handle *handle = handle_new(operation, operation->node, FILE_READ | FILE_EXECUTE);
    handle->copy_fd = fd;
    handle->reads_copy = true;
    reply_open(operation, handle);
}

static void read_link(const struct operation *operation) {
    char target[PATH_MAX];
    ssize_t length = readlink(operation->node->system_path, target, sizeof target - 1);
    length < 0 ? reply_error(operation, errno) : reply(operation, target, length);
}

static void look_up(const struct operation *operation) {
    struct node *node = node_file_find(operation->node, operation->body);
    node ? reply_entry(operation, node) : reply_error(operation, ENOENT);
}

bool on_node_file(const struct operation *operation) {
    switch (operation->header.opcode) {
    case FUSE_LOOKUP:
        return look_up(operation), true;
    case FUSE_OPEN:
        return open_file(operation), true;
    case FUSE_READLINK:
        return read_link(operation), true;
    case FUSE_ACCESS:
        if (!(((const struct fuse_access_in *)operation->body)->mask & W_OK))
            return false;
        return reply_error(operation, EACCES), true;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
        return reply_error(operation, 0), true;
    case FUSE_FORGET:
    case FUSE_GETATTR:
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
    case FUSE_STATFS:
    case FUSE_READ:
    case FUSE_LSEEK:
    case FUSE_COPY_FILE_RANGE:
    case FUSE_FLUSH:
    case FUSE_RELEASE:
    case FUSE_OPENDIR:
    case FUSE_READDIR:
    case FUSE_RELEASEDIR:
        return false;
    default:
        return reply_error(operation, operation->header.opcode == FUSE_IOCTL ? ENOTTY : EACCES),
               true;
    }
}
