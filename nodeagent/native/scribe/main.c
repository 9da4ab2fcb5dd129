/* Appends entries to a user's logs, as that user, and never writes one twice.

   Entries are numbered in order. Before each write the bookmark takes the entry's number and the
   log's size, so a later scribe skips all earlier entries, and can look whether this one arrived. */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher.h"
#include "order.h"

enum { BOOKMARK_FD = 4, LOOK_AHEAD = 1 << 20 };

struct bookmark {
    uint64_t serial, index, offset;
};

struct entry {
    uint64_t serial, index;
    const char *path, *text;
    size_t size;
};

/* The field reads "SERIAL INDEX PATH", a NUL, and the text. */
static struct entry entry_of(const struct field *field) {
    struct entry entry;
    char *at = field->value;
    entry.serial = strtoull(at, &at, 10);
    entry.index = strtoull(at, &at, 10);
    entry.path = at + 1;
    entry.text = entry.path + strlen(entry.path) + 1;
    entry.size = field->value + field->length - entry.text;
    return entry;
}

static bool is_written(const struct entry *entry, const struct bookmark *last) {
    if (entry->serial != last->serial) return entry->serial < last->serial;
    if (entry->index != last->index) return entry->index < last->index;
    static char tail[LOOK_AHEAD];
    int fd = open(entry->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) return false;
    ssize_t size = pread(fd, tail, sizeof tail, last->offset);
    close(fd);
    return size > 0 && memmem(tail, size, entry->text, entry->size);
}

static int log_at(const char *path) {
    static const char *open_path;
    static int fd = -1;
    if (fd >= 0 && !strcmp(path, open_path)) return fd;
    if (fd >= 0) close(fd);
    open_path = path;
    return fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY, 0664);
}

static void append(const struct entry *entry) {
    struct stat file;
    int fd = log_at(entry->path);
    if (fd < 0 || fstat(fd, &file) < 0) {
        warn("cannot open %s", entry->path);
        return;
    }
    struct bookmark now = {entry->serial, entry->index, file.st_size};
    if (pwrite(BOOKMARK_FD, &now, sizeof now, 0) != sizeof now) err(1, "cannot keep its place");
    if (write(fd, entry->text, entry->size) != (ssize_t)entry->size)
        warn("cannot write %s", entry->path);
}

int main(void) {
    launcher_enter();
    umask(022);
    struct bookmark last = {0};
    /* A scribe of an agent that has died may still be at work. */
    if (flock(BOOKMARK_FD, LOCK_EX) < 0 || pread(BOOKMARK_FD, &last, sizeof last, 0) < 0)
        err(1, "cannot find its place");
    for (struct field field = {0}; order_next("entry", &field);) {
        struct entry entry = entry_of(&field);
        if (!is_written(&entry, &last)) append(&entry);
    }
    return 0;
}
