/* Knows which file each node number stands for, and finds that file again.

   A descriptor for each would run out, and would keep removed files on the disk. So a file is found
   by the place where it was seen last, and then checked. Directories stay open within a limit,
   since a program's directory must survive a rename. A file stays open for a moment after its
   lookup, so that the open that follows succeeds even if the file has just been replaced. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "server.h"

enum { DIRECTORIES_MAX = 4096, RECENT_FILES = 32, DEPTH_MAX = 2048 };
enum { HANDLE_FOR_COMPARING = 0x200 }; /* AT_HANDLE_FID, of Linux 6.5. */
static const double RECENT_SECONDS = 1;

/* The numbers of nodes that are held open. A new one displaces the oldest. */
struct ring {
    uint64_t *numbers;
    size_t size, next;
};

static struct table by_number, by_key;
static uint64_t last_number;
static struct ring directories = {(uint64_t[DIRECTORIES_MAX]){0}, 0, 0};
static struct ring recent = {(uint64_t[RECENT_FILES]){0}, RECENT_FILES, 0};
static double recent_until;

struct node *node_numbered(uint64_t number) {
    struct link *link = table_find(&by_number, number);
    return link ? CONTAINER(link, struct node, by_number) : NULL;
}

struct node *node_asked_for(uint64_t number) {
    struct node *node = node_numbered(number);
    return node && (node->told || node->fixed_path) ? node : NULL;
}

static struct node *add_node(void) {
    struct node *node = allocate(sizeof *node);
    node->fd = node->watch = -1;
    node->number = ++last_number;
    table_add(&by_number, &node->by_number, node->number);
    return node;
}

void nodes_add_fixed(const char *root, const char *path) {
    const char *name = strrchr(path, '/') + 1;
    struct node *node = add_node();
    node->fixed_path = allocate(strlen(root) + strlen(path) + 1);
    size_t parent_length = sprintf(node->fixed_path, "%s%s", root, path) - strlen(name) - 1;
    node->name = duplicate(name, strlen(name));
    node->references = 1;
    node->parent = *name ? node_numbered(VIEW_ROOT) : NULL;
    for (uint64_t number = VIEW_ROOT + 1; number < node->number; number++) {
        const char *other = node_numbered(number)->fixed_path;
        if (strlen(other) == parent_length && memcmp(other, node->fixed_path, parent_length) == 0)
            node->parent = node_numbered(number);
    }
    node->traits = *name ? software_traits(node->parent, name, -1) : 0;
}

static bool find_key(int fd, uint32_t parents_mount, struct file_key *key) {
    struct stat status;
    union {
        struct file_handle head;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } handle = {.head.handle_bytes = MAX_HANDLE_SZ};
    int mount;
    if (fstat(fd, &status) < 0)
        return false;
    *key =
        (struct file_key){status.st_dev, status.st_ino, 0, parents_mount, status.st_mode & S_IFMT};
    if (name_to_handle_at(fd, "", &handle.head, &mount, AT_EMPTY_PATH) == 0 ||
        name_to_handle_at(fd, "", &handle.head, &mount, AT_EMPTY_PATH | HANDLE_FOR_COMPARING) ==
            0) {
        key->generation = table_hash(0, handle.room + sizeof handle.head, handle.head.handle_bytes);
        key->mount = mount;
    }
    return true;
}

static long file_system_of(int fd) {
    struct statfs system;
    return fstatfs(fd, &system) == 0 ? (long)system.f_type : 0;
}

static void place(struct node *node, struct node *directory, const char *name, int fd) {
    if (node->parent == directory && strcmp(node->name, name) == 0)
        return;
    struct node *former = node->parent;
    free(node->name);
    node->name = duplicate(name, strlen(name));
    node->parent = directory;
    node->traits = software_traits(directory, name, S_ISDIR(node->key.type) ? fd : -1);
    directory->references++;
    if (former) {
        former->references--;
        node_release(former);
    }
}

struct node *node_of(struct node *directory, const char *name, int fd) {
    struct file_key key;
    if (!find_key(fd, directory->key.mount, &key))
        return NULL;
    uint64_t hash = table_hash(0, &key, sizeof key);
    struct link *link = table_find(&by_key, hash);
    while (link && memcmp(&CONTAINER(link, struct node, by_key)->key, &key, sizeof key) != 0)
        link = table_find_next(link);
    struct node *node = link ? CONTAINER(link, struct node, by_key) : add_node();
    if (!link) {
        node->key = key;
        bool alike = key.device == directory->key.device && directory->file_system;
        node->file_system = alike ? directory->file_system : file_system_of(fd);
        table_add(&by_key, &node->by_key, hash);
    }
    node->references++; /* Its former parent may be all that holds it. */
    place(node, directory, name, fd);
    node->references--;
    return node;
}

void node_mark_gone(struct node *node) { table_remove(&by_key, &node->by_key); }

int open_entry(int directory_fd, const char *name) {
    int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(directory_fd, name, flags | O_DIRECTORY);
    return fd < 0 && errno == ENOTDIR ? openat(directory_fd, name, flags) : fd;
}

static int open_fixed(struct node *node) {
    int fd = open(node->fixed_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        fd = open(node->fixed_path, O_PATH | O_CLOEXEC);
    if (fd >= 0 && node->watch < 0 && find_key(fd, 0, &node->key))
        node->file_system = file_system_of(fd);
    return fd;
}

/* Stale places can form a circle, so the depth is counted. */
static int open_within(struct node *node, int depth) {
    if (node->fixed_path)
        return open_fixed(node);
    if (node->fd >= 0 || node->handles)
        return fcntl(node->fd >= 0 ? node->fd : node->handles->fd, F_DUPFD_CLOEXEC, 0);
    errno = ESTALE;
    SCOPED int parent = depth && *node->name ? open_within(node->parent, depth - 1) : -1;
    int fd = parent < 0 ? -1 : open_entry(parent, node->name);
    struct file_key key;
    if (fd >= 0 && find_key(fd, node->key.mount, &key) &&
        memcmp(&key, &node->key, sizeof key) == 0) {
        if (S_ISDIR(key.type))
            node_keep_open(node, fd);
        return fd;
    }
    if (fd >= 0 || errno == ENOENT) {
        close_scoped(&fd);
        errno = ESTALE;
    }
    return -1;
}

int node_open(struct node *node) { return open_within(node, DEPTH_MAX); }

static void close_numbered(uint64_t *number) {
    struct node *node = node_numbered(*number);
    if (node) {
        close_scoped(&node->fd);
        node->fd = -1;
    }
    *number = 0;
}

void node_keep_open(struct node *node, int fd) {
    bool is_directory = S_ISDIR(node->key.type);
    /* NFS renames a file that is removed while it is open, and its directory then cannot go. */
    if (node->fd >= 0 || (!is_directory && is_nfs(node->file_system)))
        return;
    if (!directories.size) {
        struct rlimit files;
        getrlimit(RLIMIT_NOFILE, &files);
        directories.size =
            files.rlim_cur / 4 < DIRECTORIES_MAX ? files.rlim_cur / 4 : DIRECTORIES_MAX;
    }
    struct ring *ring = is_directory ? &directories : &recent;
    uint64_t *slot = &ring->numbers[ring->next++ % ring->size];
    close_numbered(slot);
    *slot = node->number;
    node->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    recent_until = is_directory ? recent_until : seconds_now() + RECENT_SECONDS;
}

void nodes_close_recent(void) {
    for (size_t i = 0; recent_until && i < recent.size; i++)
        close_numbered(&recent.numbers[i]);
    recent_until = 0;
}

void nodes_expire(void) {
    if (recent_until && seconds_now() > recent_until)
        nodes_close_recent();
}

void node_release(struct node *node) {
    while (!node->told && !node->references) {
        struct node *parent = node->parent;
        watch_remove(node);
        table_remove(&by_number, &node->by_number);
        table_remove(&by_key, &node->by_key);
        close_scoped(&node->fd);
        free(node->name);
        free(node);
        node = parent;
        node->references--;
    }
}

int on_forget(struct call *call) {
    struct node *node = call->node;
    node->told -= call->request.size < node->told ? call->request.size : node->told;
    node_release(node);
    return 0;
}
