#include "stream.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "calls.h"
#include "children.h"
#include "launch.h"
#include "stand_ins.h"
#include "view_control.h"

static const struct stream_class *const CLASSES[STREAM_KINDS] = {
    [STREAM_DEVICE] = &FILE_CLASS,   [STREAM_INPUT] = &INPUT_CLASS,
    [STREAM_OUTPUT] = &OUTPUT_CLASS, [STREAM_DUPLEX] = &DUPLEX_CLASS,
    [STREAM_FILE] = &FILE_CLASS,     [STREAM_TERMINAL] = &TERMINAL_CLASS,
};

struct stream *streams;
size_t stream_count;
static bool opened;

static void add(const struct message *message) {
    struct stream stream = {.index = stream_count, .theirs = -1, .ours = -1, .closed = true};
    stream.local_pipe = -1;
    size_t head = sizeof stream.descriptor;
    if (opened || stream_count == STREAMS_MAX || message->length <= head)
        return;
    memcpy(&stream.descriptor, message->data, head);
    stream.class = CLASSES[stream.descriptor.kind % STREAM_KINDS];
    stream.path = strndup(message->data + head, message->length - head);
    size_t margins = (size_t)stream.descriptor.head_margin + stream.descriptor.tail_margin;
    if (margins > message->length - head)
        return;
    stream.margins = reallocate(NULL, margins + 1);
    memcpy(stream.margins, message->data + message->length - margins, margins);
    streams = reallocate(streams, (stream_count + 1) * sizeof stream);
    streams[stream_count++] = stream;
}

void streams_on_message(const struct message *message) {
    if (message->type == MESSAGE_DESCRIPTOR)
        return add(message);
    if (message->type == MESSAGE_CALL || message->type == MESSAGE_FLUSHED)
        return calls_on_answer(message);
    if (message->stream >= stream_count)
        return;
    struct stream *stream = &streams[message->stream];
    if (message->type == MESSAGE_NUMBER) {
        stream->numbers = reallocate(stream->numbers, (stream->count + 1) * sizeof(int));
        stream->numbers[stream->count++] = message->value;
    } else if (message->type == MESSAGE_TAKEN) {
        stream->taken += message->value;
    } else if (message->type == MESSAGE_CLOSED) {
        stream_close(stream);
    } else if (!stream->closed && stream->class->on_message) {
        stream->class->on_message(stream, message);
    }
}

void streams_open(void) {
    opened = true;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        if (launch.refused)
            return;
        stream->closed = false;
        if (!(stream->descriptor.is_paired ? socket_pair_open : stream->class->open)(stream)) {
            launch_refuse("%s cannot open its descriptor %d (%s): %s", launch.node,
                          stream->count ? *stream->numbers : -1, stream->path, strerror(errno));
            stream->closed = true;
        }
        stand_ins_mark(stream);
    }
}

bool streams_awaited(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->awaited)
            return true;
    return false;
}

bool streams_take_input(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        enum stream_kind kind = stream->descriptor.kind;
        if (kind == STREAM_INPUT || kind == STREAM_DUPLEX || kind == STREAM_TERMINAL)
            return true;
    }
    return false;
}

void streams_hand_over(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        close(stream->theirs);
        stream->theirs = -1;
        if (launch.pid)
            local_pipe_listen(stream);
    }
}

void streams_pump(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed && stream->class->pump)
            stream->class->pump(stream);
    stand_ins_follow_pipes();
}

bool streams_settle(bool first) {
    bool settled = true;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed)
            settled &= stream->class->settle(stream, first);
    return settled;
}

void streams_close(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        stream_close(stream);
}

void stream_close(struct stream *stream) {
    if (!stream->closed && stream->pair)
        socket_pair_shut(stream);
    if (!stream->closed)
        close(stream->ours);
    local_pipe_close(stream);
    sink_clear(&stream->sink);
    stream->closed = true;
}

void stream_send(struct stream *stream, int type, int64_t value, const char *data, size_t length) {
    channel_send(type, stream->index, value, data, length);
    stream->sent += length;
}

void streams_report_lost_writes(void) {
    char text[VIEW_FAILURE_MAX];
    children_report_own_files();
    while (view_failure(text))
        channel_send(MESSAGE_FAILURE, 0, 0, text, strlen(text));
}
