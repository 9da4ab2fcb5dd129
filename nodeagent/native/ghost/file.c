/* A file with an offset. The keeper opens the same file if it can, and else works on a replica:
   then the ghost sends the content if asked, and makes each of the program's changes here.

   Either way the program has an offset of its own. If it reads while another process moves the
   real one, both may have got the same bytes, and the job fails. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "control.h"
#include "program.h"
#include "stream.h"

enum { MARGIN = 4096 };

size_t file_read_margins(struct stream *stream, char *bytes) {
    struct descriptor *file = &stream->descriptor;
    file->head_margin = file->tail_margin = 0;
    if (file->kind != STREAM_FILE || file->read_back || file->offset <= 0)
        return 0;
    int64_t head = file->offset < MARGIN ? file->offset : MARGIN;
    int64_t from = (file->offset / MARGIN - 1) * MARGIN;
    from = from < head ? head : from;
    memset(bytes, 0, head + file->offset - from); /* The offset may lie past the end. */
    int fd = open(proc_fd_path(*stream->numbers), O_RDONLY | O_CLOEXEC);
    if (pread(fd, bytes, head, 0) >= 0 && pread(fd, bytes + head, file->offset - from, from) >= 0) {
        file->head_margin = head;
        file->tail_margin = file->offset - from;
    }
    close(fd);
    return file->head_margin + file->tail_margin;
}

static void send_content(struct stream *stream) {
    while (stream->sending && stream->sent - stream->taken < STREAM_WINDOW) {
        ssize_t length = pread(*stream->numbers, channel_scratch, CHUNK, stream->sent);
        if (length < 0) {
            snprintf(channel_scratch, CHUNK, "%d cannot be copied to %s: %s", *stream->numbers,
                     program.node, strerror(errno));
            return obstacle_note("unreadable file", channel_scratch);
        }
        channel_send(length ? MESSAGE_DATA : MESSAGE_EOF, stream->index, 0, channel_scratch,
                     length);
        stream->sent += length;
        stream->sending = length > 0;
    }
}

static void pump(struct stream *stream) {
    send_content(stream);
    if (stream->sink.fd >= 0)
        OUTPUT_CLASS.pump(stream);
}

static int write_at(struct stream *stream, const char *data, size_t length, int64_t offset) {
    for (ssize_t at = 0, done; at < (ssize_t)length; at += done)
        if ((done = pwrite(stream->sink.fd, data + at, length - at, offset + at)) < 0)
            return errno;
    stream->credited -= length;
    return 0;
}

/* Whether the file has changed since it was copied, or since the last such look. */
static bool copy_is_stale(struct stream *stream) {
    struct stat then = stream->copied, *now = &stream->copied;
    return then.st_mode && fstat(*stream->numbers, now) == 0 &&
           (now->st_size != then.st_size || memcmp(&now->st_mtim, &then.st_mtim, sizeof then.st_mtim));
}

/* A relative step is atomic, so of two ghosts that took the same bytes one finds out. */
static void follow_offset(struct stream *stream, int64_t offset) {
    struct descriptor *file = &stream->descriptor;
    if (!file->read_back || !S_ISREG(file->identity.mode)) {
        lseek(*stream->numbers, offset, SEEK_SET);
        return;
    }
    if (lseek(*stream->numbers, offset - file->offset, SEEK_CUR) != offset)
        stream_fail(stream, "has an offset that another process moved at the same time, "
                            "so both used the same bytes");
    file->offset = offset;
    if (copy_is_stale(stream))
        program_warn("descriptor %s changed while the program read a copy of it on %s; to let it "
                     "see such changes, give it a stay rule",
                     descriptor_name(*stream->numbers), program.node);
}

static int change(struct stream *stream, const struct message *message) {
    int fd = *stream->numbers, error = sink_write(&stream->sink);
    if (error)
        return error;
    if (message->type == MESSAGE_SEEK) {
        follow_offset(stream, message->value);
        return 0;
    }
    if (message->type == MESSAGE_RESERVE) {
        stream->reserved = message->value;
        stream->reserved_at = lseek(fd, message->value, SEEK_CUR) - message->value;
        return stream->reserved_at < 0 ? errno : 0;
    }
    if (copy_is_stale(stream))
        stream_fail(stream, "is a file that another process changed while the program changed "
                            "a copy of it");
    if (message->type == MESSAGE_PATCH) {
        error = write_at(stream, message->data, message->length, message->value);
    } else {
        stream->reserved = 0;
        error = ftruncate(fd, message->value) < 0 ? errno : 0;
    }
    copy_is_stale(stream); /* This change is the program's own. */
    return error;
}

static int fill_reserved(struct stream *stream, const struct message *message) {
    stream->reserved -= message->length;
    stream->reserved_at += message->length;
    return write_at(stream, message->data, message->length, stream->reserved_at - message->length);
}

static void on_message(struct stream *stream, const struct message *message) {
    int error = 0;
    switch (message->type) {
    case MESSAGE_WANTED:
        stream->sending = true;
        fstat(*stream->numbers, &stream->copied);
        break;
    case MESSAGE_TAKEN:
        stream->taken += message->value;
        break;
    case MESSAGE_PATCH:
    case MESSAGE_TRUNCATE:
    case MESSAGE_SEEK:
    case MESSAGE_RESERVE:
        error = change(stream, message);
        break;
    case MESSAGE_UNCARRIED:
        stream_fail(stream, "was rewritten far before the program's own output, "
                            "which cannot be carried from a node");
        break;
    default:
        if (message->type == MESSAGE_DATA && stream->reserved > 0)
            error = fill_reserved(stream, message);
        else
            OUTPUT_CLASS.on_message(stream, message);
    }
    if (error)
        output_fail(stream, error);
}

const struct stream_class FILE_CLASS = {pump, on_message};
