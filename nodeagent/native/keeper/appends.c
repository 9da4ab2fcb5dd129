/* Reads the pipe that stands for an appended file, and cuts none of the program's writes.

   The pipe is in packet mode, so a read that gives less than a page ends where a write did. So does
   one that empties the pipe, unless it has been full: then its writer may have more to come, and
   the pages after the last known end are held back. Only stdio's long writes come that way, since
   the hook brings the others in calls (lib/exec/output.h). */
#include <fcntl.h>
#include <unistd.h>

#include "pipe_pages.h"
#include "stand_ins.h"
#include "waiting.h"

enum { LONGEST_WRITE = 1 << 20, FIRST_ROOM = 16 };
static const double WRITE_SECONDS = 0.1;

static size_t held(const struct stream *stream) { return stream->sink.end - stream->sink.start; }

static void send_first(struct stream *stream, size_t count, enum data_end end) {
    struct sink *sink = &stream->sink;
    for (size_t length; count; count -= length, sink->start += length) {
        length = count < CHUNK ? count : CHUNK;
        stream_send(stream, MESSAGE_DATA, length < count ? DATA_PART : end, sink->bytes + sink->start, length);
    }
    if (!held(stream))
        sink_clear(sink);
}

size_t appends_send(struct stream *stream, size_t most) {
    size_t page = getpagesize(), done = 0, whole = 0;
    for (ssize_t length; done < most && (length = read(stream->ours, channel_scratch, CHUNK)) > 0; done += length) {
        sink_add(&stream->sink, channel_scratch, length, DATA_WHOLE);
        stream->pages_read += (length + page - 1) / page;
        whole = length % page ? held(stream) : whole;
    }
    if (!stream->pages_read)
        return 0;
    bool is_empty = !unread(stream->ours);
    size_t room = fcntl(stream->ours, F_GETPIPE_SZ) / page; /* It may just have been enlarged. */
    bool write_has_ended = is_empty && stream->pages_read < room && stream->pages_read < FIRST_ROOM;
    stream->pages_read *= !is_empty;
    stream->whole_by = whole < held(stream) ? monotonic_seconds() + WRITE_SECONDS : 0;
    send_first(stream, whole, DATA_WHOLE);
    if (write_has_ended || held(stream) > LONGEST_WRITE) /* Full pages may be stdio's, and end within a line. */
        send_first(stream, held(stream), DATA_DOUBTED);
    return done;
}

void appends_send_rest(struct stream *stream) {
    if (!stream->whole_by)
        return;
    send_first(stream, held(stream), DATA_PART);
    channel_tell(MESSAGE_DATA, stream->index, DATA_WHOLE);
    stream->whole_by = 0;
}

/* Perl and others flush full pages, as stdio does. */
void appends_send_write(struct stream *stream, const char *bytes, size_t length) {
    bool is_doubted = length % getpagesize() == 0;
    stand_ins_mark_busy(stream);
    output_catch_up(stream);
    sink_add(&stream->sink, bytes, length, DATA_WHOLE);
    send_first(stream, held(stream), is_doubted ? DATA_DOUBTED : DATA_WHOLE);
    stream->whole_by = is_doubted ? monotonic_seconds() + WRITE_SECONDS : 0;
    wait_at_most(WRITE_SECONDS);
}

void appends_pump(struct stream *stream) {
    if (!stream->whole_by)
        return;
    double left = stream->whole_by - monotonic_seconds();
    wait_at_most(left);
    if (left <= 0 && !unread(stream->ours))
        appends_send_rest(stream);
}
