/* Does on the real descriptors what the program has asked of its keeper (lib/exec/keeper_call.h).
   If this ghost is on a node they may be stand-ins again, and the call goes on to the next keeper. */
#include <errno.h>
#include <string.h>
#include <sys/file.h>

#include "output.h"
#include "program.h"
#include "stand_in.h"
#include "stream.h"
#include "view_control.h"

void streams_write_files(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed && stream->sink.fd >= 0 && stream->sink.style == SINK_FILE)
            sink_write(&stream->sink);
}

/* A write that fails here fails again when its stream is pumped. */
static void write_all(void) {
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->sink.cut == DATA_DOUBTED)
            stream->sink.cut = DATA_WHOLE;
    streams_write_files();
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!stream->closed && stream->sink.fd >= 0)
            sink_write(&stream->sink);
    output_flush(&program.handover.hook);
    while (!view_flush())
        continue;
}

/* Two open files that append to one place are one stream, and a lock belongs to one of them. */
static int number_in(const struct stream *stream, int wanted) {
    for (size_t i = 0; i < stream->count; i++)
        if (stream->numbers[i] == wanted)
            return wanted;
    return *stream->numbers;
}

static int lock(size_t index, struct keeper_call *call) {
    if (index >= stream_count || streams[index].closed || call->kind > CALL_TEST_LOCK)
        return ENOLCK;
    call->waits = false;
    return stand_in_lock(&program.handover.hook, number_in(&streams[index], call->fd), call);
}

void calls_answer(const struct message *message) {
    struct keeper_call call;
    if (message->length != sizeof call)
        return;
    memcpy(&call, message->data, sizeof call);
    write_all();
    bool locks = call.kind != CALL_FLUSH;
    call.error = locks ? lock(message->stream, &call) : 0;
    channel_send(locks ? MESSAGE_CALL : MESSAGE_FLUSHED, message->stream, message->value, &call, sizeof call);
}
