/* Finds a file's content on the node's disk: in the node's own copy, or in the user's cache.

   A cached file is named by its version, so it is never stale, only unused. An empty one with two
   versions in its name records that the node's own copy has the master's content. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "lens.h"
#include "software.h"
#include "view.h"

enum { NAME_SIZE = 40, BLOCK = 4096, PIECE = 1 << 20, READ = O_RDONLY | O_NONBLOCK | O_CLOEXEC };

struct item {
    time_t used;
    int64_t size;
    char name[NAME_SIZE];
};

static int folder = -1;
static int64_t limit;

__attribute__((constructor)) static void find_folder(void) {
    const char *path = getenv(VIEW_CACHE), *bytes = getenv(VIEW_CACHE_LIMIT);
    folder = path && bytes ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    limit = folder < 0 ? 0 : atoll(bytes);
}

static int64_t charge(int64_t size) { return (size / BLOCK + 1) * BLOCK; }

static int by_use(const void *one, const void *other) {
    time_t first = ((const struct item *)one)->used, second = ((const struct item *)other)->used;
    return (first > second) - (first < second);
}

/* Removes the files that were used longest ago until `most` bytes are left. Returns the bytes. */
static int64_t trim(int64_t most) {
    struct item *items = NULL;
    size_t bytes = 0;
    int64_t total = 0;
    FILE *list = open_memstream((char **)&items, &bytes);
    DIR *entries = list ? fdopendir(openat(folder, ".", READ)) : NULL;
    for (struct dirent *entry; entries && (entry = readdir(entries));) {
        struct stat status;
        if (entry->d_name[0] == '.' || fstatat(folder, entry->d_name, &status, 0) < 0)
            continue;
        struct item item = {.used = status.st_mtime, .size = charge(status.st_size)};
        snprintf(item.name, sizeof item.name, "%.*s", NAME_SIZE - 1, entry->d_name);
        total += item.size;
        fwrite(&item, sizeof item, 1, list);
    }
    if (entries)
        closedir(entries);
    if (list && fclose(list) == 0)
        qsort(items, bytes / sizeof *items, sizeof *items, by_use);
    for (size_t i = 0; i < bytes / sizeof *items && total > most; i++)
        total -= unlinkat(folder, items[i].name, 0) == 0 ? items[i].size : 0;
    free(items);
    return total;
}

/* All of the user's views share a ledger, so the folder is listed only when it may be full. */
static bool make_room(int64_t size) {
    int ledger = openat(folder, ".ledger", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int64_t total = limit, needed = charge(size);
    bool fits = ledger >= 0 && needed <= limit / 2 && flock(ledger, LOCK_EX) == 0;
    if (fits && (pread(ledger, &total, sizeof total, 0) < 0 || total + needed > limit))
        total = trim(limit - limit / 8 - needed);
    total += needed;
    fits = fits && pwrite(ledger, &total, sizeof total, 0) == sizeof total;
    close(ledger);
    return fits;
}

static int open_item(const char *name) {
    int fd = openat(folder, name, READ);
    if (fd >= 0)
        futimens(fd, NULL);
    return fd;
}

static bool is_unchanged(const char *path, const struct facts *facts) {
    return master_facts(path).version == facts->version;
}

static int open_own_copy(const char *path, const struct facts *facts) {
    struct stat own;
    int fd = software_in_system_tree(path) ? open(path, READ | O_NOCTTY) : -1;
    if (fd >= 0 && fstat(fd, &own) == 0 && S_ISREG(own.st_mode) &&
        own.st_size == facts->status.st_size) {
        char name[NAME_SIZE];
        int64_t digest;
        sprintf(name, "%016" PRIx64 "=%016" PRIx64, facts->version, software_version(&own));
        if (utimensat(folder, name, NULL, 0) == 0)
            return fd;
        if (master_ask(ASIDE_DIGEST, path, NULL, &digest) == 0 && digest &&
            (uint64_t)digest == software_digest_file(fd) && is_unchanged(path, facts)) {
            if (make_room(0))
                mknodat(folder, name, S_IFREG | 0600, 0);
            return fd;
        }
    }
    close(fd);
    return -1;
}

static bool download(const char *path, off_t size, int fd) {
    struct fuse_file_info remote = {.flags = O_RDONLY};
    char *piece = malloc(PIECE);
    off_t at = 0;
    if (!piece || fuse_fs_open(sshfs, path, &remote) < 0) {
        free(piece);
        return false;
    }
    for (int length; at < size; at += length) {
        length = fuse_fs_read(sshfs, path, piece, size - at < PIECE ? size - at : PIECE, at, &remote);
        if (length <= 0 || write(fd, piece, length) != length)
            break;
    }
    fuse_fs_release(sshfs, path, &remote);
    free(piece);
    return at == size;
}

/* The file has no name until it is whole, so a crash leaves nothing. */
static int fetch(const char *path, const struct facts *facts, const char *name) {
    char unnamed[32];
    off_t size = facts->status.st_size;
    int fd = make_room(size) ? openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
    if (fd < 0 || !download(path, size, fd) || !is_unchanged(path, facts)) {
        close(fd);
        return -1;
    }
    sprintf(unnamed, "/proc/self/fd/%d", fd);
    linkat(AT_FDCWD, unnamed, folder, name, AT_SYMLINK_FOLLOW);
    return fd;
}

int cache_open(const char *path, const struct facts *facts) {
    if (facts->nodes_own)
        return open(path, READ);
    char name[NAME_SIZE];
    sprintf(name, "%016" PRIx64, facts->version);
    int fd = open_item(name);
    fd = fd < 0 ? open_own_copy(path, facts) : fd;
    return fd < 0 ? fetch(path, facts, name) : fd;
}
