/* A file with an offset. The keeper opens the same file if it can, and else works on a replica:
   then the ghost sends the content if asked, and makes each of the program's changes here. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "errand.h"
#include "stream.h"

static void send_content(struct stream *stream) {
    while (stream->sending && stream->sent - stream->taken < STREAM_WINDOW) {
        ssize_t length = pread(*stream->numbers, channel_scratch, CHUNK, stream->sent);
        if (length < 0) {
            snprintf(channel_scratch, CHUNK, "its descriptor %d cannot be copied to %s: %s",
                     *stream->numbers, errand.node, strerror(errno));
            errand_stay(channel_scratch, STATUS_LOST);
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

static int patch(struct stream *stream, const struct message *message) {
    for (ssize_t at = 0, done; at < message->length; at += done) {
        done =
            pwrite(stream->sink.fd, message->data + at, message->length - at, message->value + at);
        if (done < 0)
            return errno;
    }
    stream->credited -= message->length;
    return 0;
}

static int change(struct stream *stream, const struct message *message) {
    stream->sink.cut = false;
    int error = sink_write(&stream->sink);
    if (error || message->type == MESSAGE_PATCH)
        return error ? error : patch(stream, message);
    if (message->type == MESSAGE_TRUNCATE)
        return ftruncate(*stream->numbers, message->value) < 0 ? errno : 0;
    lseek(*stream->numbers, message->value, SEEK_SET);
    return 0;
}

static void on_message(struct stream *stream, const struct message *message) {
    int error;
    switch (message->type) {
    case MESSAGE_WANTED:
        stream->sending = true;
        break;
    case MESSAGE_TAKEN:
        stream->taken += message->value;
        break;
    case MESSAGE_PATCH:
    case MESSAGE_TRUNCATE:
    case MESSAGE_SEEK:
        if ((error = change(stream, message)))
            output_fail(stream, error);
        break;
    default:
        OUTPUT_CLASS.on_message(stream, message);
    }
}

const struct stream_class FILE_CLASS = {pump, on_message};
