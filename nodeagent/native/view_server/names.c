/* The requests that read and change directories. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "server.h"

enum {
    DESCRIBED_MAX = 512,        /* A listing comes with the attributes of so many entries. */
    LOOKUPS_BEFORE_LISTING = 4, /* One who looks up so many names is likely to want more. */
    SMALL_DIRECTORY = 16 << 10,
    LISTING_MAX = 1 << 30,
    ENTRY_HEAD = sizeof(uint64_t) + 1,
};

bool is_plain_name(const char *name) {
    return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static int read_directory(const struct node *directory, int fd, struct buffer *listing) {
    DIR *entries = opendir(fd_path(fd).text);
    if (!entries)
        return errno;
    struct dirent *entry;
    while (errno = 0, (entry = readdir(entries)) && listing->end < LISTING_MAX) {
        uint64_t inode = view_inode_number(directory->key.device, entry->d_ino);
        buffer_add(listing, &inode, sizeof inode);
        buffer_add(listing, &entry->d_type, 1);
        buffer_add(listing, entry->d_name, strlen(entry->d_name) + 1);
    }
    int error = entry ? EOVERFLOW : errno;
    closedir(entries);
    return error;
}

/* To describe one could start an automounter, or hang on a server that nobody has asked for. */
static bool is_mount_point(const struct node *directory, int fd, const char *name) {
    struct statx status;
    int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
    return statx(fd, name, flags, 0, &status) < 0 ||
           makedev(status.stx_dev_major, status.stx_dev_minor) != directory->key.device;
}

static int send_listing(struct node *directory, int fd, int described_max) {
    struct buffer listing = {0};
    /* In a directory that may not be searched, a missing name is refused like any other. */
    bool watched = watch_add(directory, fd) && watch_hears_all(directory) &&
                   access(fd_path(fd).text, X_OK) == 0;
    int error = read_directory(directory, fd, &listing);
    if (!error)
        send_record(RECORD_LISTING, watched ? RECORD_WATCHED : 0, directory->number, listing.bytes,
                    listing.end);
    size_t at = 0;
    for (int count = 0; !error && watched && count < described_max && at < listing.end; count++) {
        const char *name = listing.bytes + at + ENTRY_HEAD;
        bool is_directory = listing.bytes[at + ENTRY_HEAD - 1] == DT_DIR;
        if (is_plain_name(name) && !(is_directory && is_mount_point(directory, fd, name)))
            send_entry(directory, fd, name, NULL);
        at += ENTRY_HEAD + strlen(name) + 1;
    }
    listing.end = 0;
    buffer_release(&listing);
    directory->lookups = LOOKUPS_BEFORE_LISTING;
    return error;
}

int on_list(struct call *call) {
    return send_listing(call->node, call->fd, call->request.flags ? 0 : DESCRIBED_MAX);
}

int on_lookup(struct call *call) {
    struct node *directory = call->node, *found;
    struct stat status;
    directory->unused_news = 0;
    if (++directory->lookups == LOOKUPS_BEFORE_LISTING && watch_hears_all(directory) &&
        fstat(call->fd, &status) == 0 && status.st_size <= SMALL_DIRECTORY)
        send_listing(directory, call->fd, DESCRIBED_MAX);
    return send_entry(directory, call->fd, call->name, &found);
}

void send_changed_directory(struct call *call) {
    watches_drain(&(struct own_change){.directories = {call->node}, .names = {call->name}});
    send_attributes(call->node, call->fd, RECORD_OWN);
}

/* A name that another host removes at once cannot be given to the kernel, which then tries again.
 */
static int send_made(struct call *call, int result) {
    if (result < 0)
        return errno;
    struct node *made;
    send_changed_directory(call);
    int error = send_entry(call->node, call->fd, call->name, &made);
    if (!error && S_ISDIR(made->key.type) && watch_hears_all(made) && made->fd >= 0) {
        SCOPED int fd = node_open(made);
        send_listing(made, fd, 0); /* The client then need not ask whether a name is free. */
    }
    return error == ENOENT ? ESTALE : error;
}

int on_mknod(struct call *call) {
    umask(call->request.umask);
    return send_made(call, mknodat(call->fd, call->name, call->request.mode, 0));
}

int on_mkdir(struct call *call) {
    umask(call->request.umask);
    return send_made(call, mkdirat(call->fd, call->name, call->request.mode));
}

int on_symlink(struct call *call) {
    if (!memchr(call->data, 0, call->length))
        return EINVAL;
    return send_made(call, symlinkat(call->data, call->fd, call->name));
}

static int open_other(const struct call *call, struct node **other) {
    errno = ESTALE;
    return (*other = node_asked_for(call->request.other)) ? node_open(*other) : -1;
}

int on_link(struct call *call) {
    struct node *file;
    SCOPED int fd = open_other(call, &file);
    if (fd < 0)
        return errno;
    return send_made(call,
                     linkat(AT_FDCWD, fd_path(fd).text, call->fd, call->name, AT_SYMLINK_FOLLOW));
}

int on_unlink(struct call *call) {
    nodes_close_recent(); /* The file's space must be free when the call returns. */
    if (unlinkat(call->fd, call->name, call->request.type == REQUEST_RMDIR ? AT_REMOVEDIR : 0) < 0)
        return errno;
    send_changed_directory(call);
    send_entry(call->node, call->fd, call->name, NULL);
    return 0;
}

int on_rename(struct call *call) {
    struct node *target;
    const char *name = call->data;
    if (!memchr(name, 0, call->length) || !is_plain_name(name))
        return EINVAL;
    SCOPED int fd = open_other(call, &target);
    if (fd < 0 || renameat2(call->fd, call->name, fd, name, call->request.flags) < 0)
        return errno;
    watches_drain(&(struct own_change){NULL, {call->node, target}, {call->name, name}});
    send_attributes(call->node, call->fd, RECORD_OWN);
    if (target != call->node)
        send_attributes(target, fd, RECORD_OWN);
    send_entry(call->node, call->fd, call->name, NULL);
    send_entry(target, fd, name, NULL);
    return 0;
}
