/* A nameless file on the node that stands for one which the keeper cannot or must not open.

   The program can seek in it, as it could not in a pipe. What it adds at the end is sent as it
   comes, and the ghost writes that through the shared offset, as one writer among others. What it
   rewrites is found by comparing each block with a fingerprint of what was sent: at its end, and
   whenever the hook has said so, or it has written with its offset before the end. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch.h"
#include "margins.h"
#include "scratch_file.h"
#include "stand_in.h"
#include "stream.h"
#include "waiting.h"

enum { BLOCK = 64 << 10, COPY_MAX = 1 << 30 };
static const double QUICKEST_LOOK = 0.005, SLOWEST_LOOK = 0.1;
static const double COMPARED_A_SECOND = 100e6; /* Bytes, unless a caller waits. It is some 3% of a core. */

struct replica {
    int fd;                 /* The keeper's own description, open both ways. */
    off_t base, known;      /* The ghost has the bytes between these. Before `base`: margins.h. */
    uint64_t *prints;       /* Of each whole block from `base` on. */
    char *tail;             /* The bytes after the last whole block. */
    off_t offset;           /* Where the ghost's offset is, as far as this program moved it. */
    off_t compared, length; /* The progress and the goal of settling. */
    off_t reserved;         /* The ghost has made room for the bytes up to here. */
    off_t due;              /* A caller waits until these have been sent. */
    bool is_patched;        /* New bytes go to their own offset, and not through the ghost's. */
    uint64_t version;       /* When the last comparison began. */
    double grew, next_comparison;
};

static uint64_t fingerprint(const char *block) {
    uint64_t print = 0, word;
    for (size_t at = 0; at < BLOCK; at += sizeof word) {
        memcpy(&word, block + at, sizeof word);
        print = (print ^ word) * 0x9e3779b97f4a7c15;
        print ^= print >> 29;
    }
    return print;
}

static void remember(struct replica *replica, const char *bytes, size_t length) {
    while (length) {
        size_t index = (replica->known - replica->base) / BLOCK;
        size_t filled = (replica->known - replica->base) % BLOCK;
        size_t part = length < BLOCK - filled ? length : BLOCK - filled;
        memcpy(replica->tail + filled, bytes, part);
        if (filled + part == BLOCK) {
            replica->prints = reallocate(replica->prints, (index + 1) * sizeof(uint64_t));
            replica->prints[index] = fingerprint(replica->tail);
        }
        replica->known += part;
        bytes += part;
        length -= part;
    }
}

static bool is_written(const struct stream *stream) {
    return (stream->descriptor.flags & O_ACCMODE) != O_RDONLY;
}

static bool open_replica(struct stream *stream) {
    const struct descriptor *file = &stream->descriptor;
    if (file->read_back && file->identity.size > COPY_MAX && !launch.context.by_hand) {
        launch_refuse("%s cannot see %s, and over 1 GiB is not copied", launch.node, stream->path);
        return false;
    }
    int fd = scratch_file_open(launch.agent, !is_written(stream)); /* Output has no known size. */
    if (fd < 0 && launch.context.by_hand && is_written(stream) && !file->read_back) {
        stream->class = &OUTPUT_CLASS; /* It cannot stay, and gets a pipe as it would from ssh. */
        stream->descriptor.alone = false;
        return OUTPUT_CLASS.open(stream);
    }
    if (fd < 0) {
        launch_refuse("%s has no disk on which to hold %s", launch.node, stream->path);
        return false;
    }
    struct replica *replica = stream->replica = reallocate(NULL, sizeof *replica);
    off_t base = file->read_back ? 0 : file->offset;
    *replica = (struct replica){.fd = fd, .base = base, .known = base, .is_patched = file->read_back};
    replica->offset = file->offset;
    replica->tail = reallocate(NULL, BLOCK);
    replica->grew = monotonic_seconds();
    if (ftruncate(replica->fd, base) < 0 || !margins_fill(stream, replica->fd))
        return false;
    stream->ours = open(proc_fd_path(replica->fd), (file->flags & O_ACCMODE) | O_CLOEXEC);
    if (stream->ours < 0)
        return false;
    lseek(stream->ours, file->offset, SEEK_SET);
    stream->theirs = fcntl(stream->ours, F_DUPFD_CLOEXEC, 0);
    stream->sink.fd = replica->fd;
    if ((stream->awaited = file->read_back))
        channel_tell(MESSAGE_WANTED, stream->index, 0);
    return true;
}

static void on_message(struct stream *stream, const struct message *message) {
    stream->awaited &= message->type != MESSAGE_EOF;
    if (message->type != MESSAGE_DATA || launch.refused)
        return;
    sink_add(&stream->sink, message->data, message->length, DATA_WHOLE);
    int error = sink_write(&stream->sink);
    if (error)
        return launch_refuse("%s cannot copy %s: %s", launch.node, stream->path, strerror(error));
    if (is_written(stream))
        remember(stream->replica, message->data, message->length);
    channel_tell(MESSAGE_TAKEN, stream->index, message->length);
}

static off_t length_now(const struct replica *replica) {
    struct stat status;
    return fstat(replica->fd, &status) == 0 ? status.st_size : replica->known;
}

/* A file grows a page at a time, but lseek waits for a write through the same description. */
static off_t length_between_writes(const struct stream *stream) {
    off_t length = length_now(stream->replica);
    if (length <= stream->replica->known)
        return length;
    off_t offset = lseek(stream->ours, 0, SEEK_CUR);
    return offset > length && offset <= length_now(stream->replica) ? offset : length;
}

static void send_growth(struct stream *stream, off_t length) {
    struct replica *replica = stream->replica;
    while ((replica->known < length || replica->known < replica->reserved) && stream_credit(stream)) {
        bool is_reserved = replica->known < replica->reserved;
        off_t left = (is_reserved ? replica->reserved : length) - replica->known;
        ssize_t got =
            pread(replica->fd, channel_scratch, left < CHUNK ? left : CHUNK, replica->known);
        if (got <= 0) {
            replica->length = replica->reserved = replica->due = replica->known;
            return;
        }
        if (replica->is_patched) {
            stream_send(stream, MESSAGE_PATCH, replica->known, channel_scratch, got);
        } else {
            if (got < left && !is_reserved) {
                channel_tell(MESSAGE_RESERVE, stream->index, left);
                replica->reserved = length;
            }
            stream_send(stream, MESSAGE_DATA, DATA_WHOLE, channel_scratch, got);
            replica->offset += got;
        }
        remember(replica, channel_scratch, got);
        replica->grew = monotonic_seconds();
    }
}

static void compare_block(struct stream *stream, off_t end) {
    struct replica *replica = stream->replica;
    off_t at = replica->compared;
    size_t index = (at - replica->base) / BLOCK;
    ssize_t got = pread(replica->fd, channel_scratch, end - at < BLOCK ? end - at : BLOCK, at);
    replica->compared = at + BLOCK;
    if (got <= 0 || at >= replica->known)
        return;
    bool changed = true;
    if (at + BLOCK > replica->known) {
        changed = memcmp(replica->tail, channel_scratch, got) != 0;
        memcpy(replica->tail, channel_scratch, got);
    } else if (got == BLOCK) {
        uint64_t print = fingerprint(channel_scratch);
        changed = print != replica->prints[index];
        replica->prints[index] = print;
    }
    if (changed)
        stream_send(stream, MESSAGE_PATCH, at, channel_scratch, got);
}

/* The last block that the ghost keeps a part of goes again. */
static void follow_truncation(struct stream *stream) {
    struct replica *replica = stream->replica;
    channel_tell(MESSAGE_TRUNCATE, stream->index, replica->length);
    replica->compared = replica->base = replica->length < replica->base ? replica->length : replica->base;
    replica->known = replica->length - (replica->length - replica->base) % BLOCK;
    replica->reserved = 0;
    replica->is_patched = true;
}

static void begin_comparing(struct stream *stream) {
    struct replica *replica = stream->replica;
    if (stream->stand_in.is_marked) { /* In this order, since the hook sets the mark after a seek. */
        fchmod(replica->fd, STAND_IN_MODE);
        off_t length = length_now(replica);
        if (lseek(stream->ours, 0, SEEK_CUR) < length)
            fchmod(replica->fd, STAND_IN_MODE | STAND_IN_REWRITTEN);
    }
    replica->compared = replica->base;
    replica->length = length_between_writes(stream);
    replica->next_comparison = 0;
    if (replica->length < replica->known)
        follow_truncation(stream);
    if (replica->base)
        margins_send_changes(stream, replica->fd, replica->base);
}

static bool has_compared(const struct replica *replica) {
    return replica->known >= replica->length && replica->compared >= replica->length;
}

static bool send_changes(struct stream *stream) {
    struct replica *replica = stream->replica;
    send_growth(stream, replica->length);
    while (replica->compared < replica->length && stream_credit(stream))
        compare_block(stream, replica->length > replica->known ? replica->length : replica->known);
    return has_compared(replica);
}

static bool is_followed(const struct stream *stream) { return is_written(stream) && launch.pid; }

/* Since this was last asked. */
static bool may_be_rewritten(struct replica *replica) {
    struct statx status;
    if (!stand_in_describe(replica->fd, &status) || !(status.stx_mode & STAND_IN_REWRITTEN))
        return false;
    uint64_t before = replica->version;
    return !(replica->version = stand_in_version(&status)) || replica->version != before;
}

void replica_catch_up(struct stream *stream) {
    if (!is_followed(stream))
        return;
    if (may_be_rewritten(stream->replica))
        begin_comparing(stream);
    send_changes(stream);
    send_growth(stream, stream->replica->due = length_between_writes(stream));
}

bool replica_is_behind(const struct stream *stream) {
    const struct replica *replica = stream->replica;
    return !has_compared(replica) || (replica->known < replica->due && replica->known < length_now(replica));
}

static void follow_rewrites(struct stream *stream) {
    struct replica *replica = stream->replica;
    double now = monotonic_seconds();
    if (replica->next_comparison && now >= replica->next_comparison && may_be_rewritten(replica))
        begin_comparing(stream);
    if (send_changes(stream) && !replica->next_comparison)
        replica->next_comparison = now + QUICKEST_LOOK + replica->length / COMPARED_A_SECOND;
}

/* It is polled: inotify allows a user few instances, and closing one takes milliseconds. */
static void pump(struct stream *stream) {
    struct replica *replica = stream->replica;
    if (!is_followed(stream))
        return;
    follow_rewrites(stream);
    send_growth(stream, length_between_writes(stream));
    double quiet = monotonic_seconds() - replica->grew;
    if (!stream_credit(stream))
        return;
    double pause = QUICKEST_LOOK + quiet / 20;
    wait_at_most(pause < SLOWEST_LOOK ? pause : SLOWEST_LOOK);
}

static bool settle(struct stream *stream, bool first) {
    struct replica *replica = stream->replica;
    if (first && is_written(stream))
        begin_comparing(stream);
    if (is_written(stream) && !send_changes(stream))
        return false;
    /* A descendant that is still writing has taken the offset to the end, and growth follows it. */
    off_t offset = lseek(stream->ours, 0, SEEK_CUR);
    bool follows = is_written(stream) && !replica->is_patched && offset > replica->known;
    if (offset >= 0 && offset != replica->offset && !(follows && offset <= length_now(replica))) {
        channel_tell(MESSAGE_SEEK, stream->index, offset);
        replica->offset = offset;
    }
    return true;
}

const struct stream_class REPLICA_CLASS = {open_replica, pump, on_message, settle};
