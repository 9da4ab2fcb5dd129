/* Writes the records that the server sends, and finds the facts for them. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "server.h"

enum { BATCH_BYTES = 64 << 10 };

/* A second change within one tick of the file system's clock leaves the times as they are. */
static const double TICK_SECONDS = 0.02, COARSE_TICK_SECONDS = 2;

/* A mapped page changes the times when it becomes dirty, and the kernel cleans it within 35 s. */
static const double DORMANT_SECONDS = 60;

/* The client always reads, so waiting for it cannot deadlock. */
static void send_parts(struct view_record record, struct iovec head, struct iovec tail) {
    record.length = sizeof record + head.iov_len + tail.iov_len;
    transport_add(&record, sizeof record);
    transport_add(head.iov_base, head.iov_len);
    transport_add(tail.iov_base, tail.iov_len);
    if (transport_unsent() > BATCH_BYTES)
        transport_flush();
}

void send_record(enum view_record_type type, int flags, uint64_t subject, const void *data,
                 size_t length) {
    send_parts((struct view_record){0, type, flags, subject}, (struct iovec){0},
               (struct iovec){(void *)data, length});
}

void send_reply(uint64_t id, struct view_reply reply, const void *data, size_t length) {
    if (id)
        send_parts((struct view_record){0, RECORD_REPLY, 0, id},
                   (struct iovec){&reply, sizeof reply}, (struct iovec){(void *)data, length});
}

void add_path(struct buffer *answer, int fd) {
    ssize_t length = readlink(fd_path(fd).text, buffer_reserve(answer, PATH_MAX), PATH_MAX);
    answer->end += length > 0 ? length : 0;
}

static struct view_time time_of(struct timespec time) {
    return (struct view_time){time.tv_sec, time.tv_nsec};
}

static double age_of(const struct stat *status) {
    struct timespec now, changed = status->st_ctim;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec - changed.tv_sec + (now.tv_nsec - changed.tv_nsec) / 1e9;
}

bool is_settled(const struct stat *status) {
    return age_of(status) > (status->st_ctim.tv_nsec ? TICK_SECONDS : COARSE_TICK_SECONDS);
}

bool is_dormant(const struct node *node, const struct stat *status) {
    return age_of(status) > DORMANT_SECONDS && node->file_system != TMPFS_MAGIC;
}

static uint32_t traits_of(const struct node *node, int fd, const struct stat *status) {
    struct fd_path path = fd_path(fd);
    uint32_t traits = node->traits;
    if (is_settled(status))
        traits |= TRAIT_SETTLED;
    if (is_dormant(node, status))
        traits |= TRAIT_DORMANT;
    /* The kernel grants a watch only to one who may read. */
    if (node->watch >= 0 || access(path.text, R_OK) == 0)
        traits |= TRAIT_READABLE;
    if ((status->st_mode & 0111 || S_ISDIR(status->st_mode)) && access(path.text, X_OK) == 0)
        traits |= TRAIT_EXECUTABLE;
    if (watch_hears_all(node))
        traits |= TRAIT_WATCHED | (listxattr(path.text, NULL, 0) == 0 ? TRAIT_NO_XATTRS : 0);
    return traits;
}

static int describe(struct node *node, int fd, struct view_attributes *attributes) {
    struct stat status;
    watch_add(node, fd); /* First, so that no change falls between. */
    if (fstat(fd, &status) < 0)
        return errno;
    *attributes = (struct view_attributes){
        .node = node->number,
        .device = status.st_dev,
        .inode = status.st_ino,
        .size = status.st_size,
        .blocks = status.st_blocks,
        .special_device = status.st_rdev,
        .accessed = time_of(status.st_atim),
        .modified = time_of(status.st_mtim),
        .changed = time_of(status.st_ctim),
        .mode = status.st_mode,
        .links = status.st_nlink,
        .uid = status.st_uid,
        .gid = status.st_gid,
        .traits = traits_of(node, fd, &status),
    };
    return 0;
}

int send_attributes(struct node *node, int fd, int flags) {
    struct view_attributes attributes;
    int error = describe(node, fd, &attributes);
    if (!error)
        send_record(RECORD_ATTRIBUTES, flags, node->number, &attributes, sizeof attributes);
    return error;
}

static void send_name(struct node *directory, const char *name, bool watched,
                      struct view_attributes *attributes) {
    watched &= S_ISDIR(attributes->mode) ? directory->watch >= 0 : watch_hears_all(directory);
    int flags = watched ? RECORD_WATCHED : 0;
    send_parts((struct view_record){0, RECORD_ENTRY, flags, *name ? directory->number : 0},
               (struct iovec){attributes, sizeof *attributes},
               (struct iovec){(void *)name, strlen(name) + 1});
}

static int send_found(struct node *directory, const char *name, int fd, bool watched,
                      struct node **found) {
    struct view_attributes attributes;
    struct node *node = node_of(directory, name, fd);
    if (!node)
        return errno;
    int error = describe(node, fd, &attributes);
    if (error) {
        node_release(node);
        return error;
    }
    node->told++;
    send_name(directory, name, watched, &attributes);
    if (S_ISDIR(attributes.mode))
        node_keep_open(node, fd);
    if (found)
        *found = node;
    return 0;
}

/* The name may have changed between the open and the drain that came after it. */
int send_entry_of(struct node *directory, const char *name, int fd, struct node **found) {
    struct stat opened, named;
    SCOPED int directory_fd = *name && directory->watch >= 0 ? node_open(directory) : -1;
    bool is_there = fstatat(directory_fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
                    fstat(fd, &opened) == 0 && opened.st_ino == named.st_ino;
    return send_found(directory, name, fd, is_there, found);
}

int send_entry(struct node *directory, int directory_fd, const char *name, struct node **found) {
    bool watched = directory->watch >= 0 || watch_add(directory, directory_fd);
    SCOPED int fd = open_entry(directory_fd, name);
    if (fd < 0 && errno == ENOENT) {
        send_name(directory, name, watched, &(struct view_attributes){0});
        return ENOENT;
    }
    int error = fd < 0 ? errno : send_found(directory, name, fd, watched, found);
    if (!error && found && !S_ISDIR((*found)->key.type))
        node_keep_open(*found, fd);
    return error;
}
