/* Appends entries to a user's logs, as that user, and never writes one twice.

   Entries are numbered in order. Before each write the bookmark takes the entry's number and the
   log's size, so a later log writer skips all earlier entries, and can look whether this one arrived.
   It stops at the first entry that a log refuses, and leaves no part of that entry there. */
#include <err.h>
#include <errno.h>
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

enum { LOG_REFUSED = 3, BOOKMARK_FD = 4, LOOK_AHEAD = 1 << 20 };
static const uint64_t NOWHERE = 1ULL << 62;

struct bookmark {
    uint64_t serial, index, offset;
};

struct entry {
    uint64_t serial, index;
    const char *path, *text;
    size_t size;
};

static struct entry entry_of(struct value fields) {
    struct entry entry = {.serial = value_unsigned(field(fields, "serial")),
                          .index = value_unsigned(field(fields, "index")),
                          .path = value_text(field(fields, "path"))};
    entry.text = value_bytes(field(fields, "text"), &entry.size);
    if (!entry.path || !entry.text) errx(1, "cannot read its order");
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

static void keep_place(const struct entry *entry, uint64_t offset) {
    struct bookmark now = {entry->serial, entry->index, offset};
    if (pwrite(BOOKMARK_FD, &now, sizeof now, 0) != sizeof now) err(1, "cannot keep its place");
}

static _Noreturn void give_up(const struct entry *entry, int cause) {
    keep_place(entry, NOWHERE);
    errx(LOG_REFUSED, "%s cannot be written: %s", entry->path, strerror(cause));
}

static void append(const struct entry *entry) {
    struct stat file;
    int fd = open(entry->path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY, 0664);
    if (fd < 0 || fstat(fd, &file) < 0) give_up(entry, errno);
    keep_place(entry, file.st_size);
    for (size_t done = 0; done < entry->size;) {
        ssize_t count = write(fd, entry->text + done, entry->size - done);
        if (count <= 0) {
            int cause = errno;
            bool is_last = done && lseek(fd, 0, SEEK_END) == file.st_size + (off_t)done;
            if (is_last && ftruncate(fd, file.st_size) < 0) cause = errno;
            give_up(entry, cause);
        }
        done += count;
    }
    /* NFS tells of a full disk only now. */
    if (close(fd) < 0) give_up(entry, errno);
}

int main(void) {
    launcher_enter();
    umask(022);
    struct bookmark last = {0};
    /* A log writer of an agent that has died may still be at work. */
    if (flock(BOOKMARK_FD, LOCK_EX) < 0 || pread(BOOKMARK_FD, &last, sizeof last, 0) < 0)
        err(1, "cannot find its place");
    struct value entries = order_field("entries");
    for (struct value fields = {0}; value_next(entries, &fields);) {
        struct entry entry = entry_of(fields);
        if (!is_written(&entry, &last)) append(&entry);
    }
    return 0;
}
