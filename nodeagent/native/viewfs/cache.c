/* The user's cache of software: a folder on the node's disk, which all of that user's views share.

   A file gets its name only when all of it is on the disk, so a crash or a power loss leaves either
   the whole file or none. A thread waits for the disk, and programs use the file meanwhile. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "blake2b.h"
#include "viewfs.h"

enum { BLOCK = 4096, UNPUBLISHED_MAX = 2048, USE_NOTED_SECONDS = 60 };

struct unpublished {
    struct unpublished *next;
    struct cache_name name;
    int fd;
};

struct item {
    time_t used;
    int64_t size;
    struct cache_name name;
};

static int folder = -1;
static struct unpublished *queued, *in_progress; /* The thread only reads the second. */
static long unpublished_count;

void cache_begin(void) {
    folder = settings.cache ? open(settings.cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
}

struct cache_name cache_name_for(const void *facts, size_t length) {
    struct cache_name name = {0};
    uint8_t digest[BLAKE2B_SIZE];
    blake2b(facts, length, digest);
    for (size_t i = 0; i < sizeof name.text - 1; i++)
        name.text[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return name;
}

static int64_t charge(int64_t size) { return (size / BLOCK + 1) * BLOCK; }

bool cache_takes(uint64_t size) {
    return folder >= 0 && size < INT64_MAX / 2 && charge(size) <= settings.cache_limit / 2;
}

static int open_unpublished(const struct unpublished *each, struct cache_name name) {
    while (each && strcmp(each->name.text, name.text) != 0)
        each = each->next;
    return each ? fcntl(each->fd, F_DUPFD_CLOEXEC, 0) : -1;
}

int cache_open(struct cache_name name, uint64_t size) {
    struct stat status;
    int fd = openat(folder, name.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return (fd = open_unpublished(queued, name)) < 0 ? open_unpublished(in_progress, name) : fd;
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size != size) {
        unlinkat(folder, name.text, 0);
        close(fd);
        return -1;
    }
    if (status.st_mtime < time(NULL) - USE_NOTED_SECONDS)
        futimens(fd, NULL);
    return fd;
}

int cache_open_unnamed(void) { return openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600); }

static int by_use(const void *one, const void *other) {
    time_t first = ((const struct item *)one)->used, second = ((const struct item *)other)->used;
    return (first > second) - (first < second);
}

/* Removes the files that were used longest ago until `most` bytes are left. Returns the bytes. */
static int64_t trim(int64_t most) {
    struct buffer list = {0};
    int64_t total = 0;
    DIR *entries = fdopendir(openat(folder, ".", O_RDONLY | O_CLOEXEC));
    for (struct dirent *entry; entries && (entry = readdir(entries));) {
        struct stat status;
        if (entry->d_name[0] == '.' || fstatat(folder, entry->d_name, &status, 0) < 0)
            continue;
        struct item item = {.used = status.st_mtime, .size = charge(status.st_size)};
        memcpy(item.name.text, entry->d_name, strnlen(entry->d_name, sizeof item.name.text - 1));
        total += item.size;
        buffer_add(&list, &item, sizeof item);
    }
    if (entries)
        closedir(entries);
    struct item *items = (struct item *)list.bytes;
    size_t count = list.end / sizeof *items;
    if (count)
        qsort(items, count, sizeof *items, by_use);
    for (size_t i = 0; i < count && total > most; i++)
        total -= unlinkat(folder, items[i].name.text, 0) == 0 ? items[i].size : 0;
    free(items);
    return total;
}

/* The user's views share a ledger, so the folder is listed only when it may be full. */
static bool make_room(int64_t size) {
    int ledger = openat(folder, ".ledger", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int64_t limit = settings.cache_limit, total = limit, needed = charge(size);
    if (ledger < 0)
        return false;
    bool fits = needed <= limit / 2 && flock(ledger, LOCK_EX) == 0;
    if (fits && (pread(ledger, &total, sizeof total, 0) < 0 || total > limit - needed))
        total = trim(limit - limit / 8 - needed);
    total += needed;
    fits = fits && pwrite(ledger, &total, sizeof total, 0) == sizeof total;
    close(ledger);
    return fits;
}

static void publish(struct task *task) {
    (void)task;
    for (const struct unpublished *each = in_progress; each; each = each->next)
        sync_file_range(each->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    for (const struct unpublished *each = in_progress; each; each = each->next) {
        struct stat status;
        char path[32];
        sprintf(path, "/proc/self/fd/%d", each->fd);
        if (fdatasync(each->fd) == 0 && fstat(each->fd, &status) == 0 && make_room(status.st_size))
            linkat(AT_FDCWD, path, folder, each->name.text, AT_SYMLINK_FOLLOW);
    }
}

static void publish_next(struct task *finished) {
    static struct task task = {publish, publish_next, 0};
    for (struct unpublished *each; finished && (each = in_progress); unpublished_count--) {
        in_progress = each->next;
        close(each->fd);
        free(each);
    }
    if (in_progress || !queued)
        return;
    in_progress = queued;
    queued = NULL;
    background_run(&task);
}

/* If the disk falls far behind, a file is left for a later job to cache. */
void cache_publish(struct cache_name name, int fd) {
    bool has_room =
        unpublished_count < UNPUBLISHED_MAX && unpublished_count < sysconf(_SC_OPEN_MAX) / 4;
    if (!has_room || (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return;
    struct unpublished *added = allocate(sizeof *added);
    *added = (struct unpublished){queued, name, fd};
    queued = added;
    unpublished_count++;
    publish_next(NULL);
}
