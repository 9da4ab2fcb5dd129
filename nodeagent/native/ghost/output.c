/* A pipe, a socket or an appended file that the program writes. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "output.h"
#include "program.h"
#include "stream.h"
#include "waiting.h"

static const double ROOM_SECONDS = 0.002;

bool output_lost;

static ssize_t write_to_log(int fd, const void *bytes, size_t length) {
    size_t taken = output_append(&program.handover.hook, fd, &(struct iovec){(void *)bytes, length}, 1);
    return taken ? (ssize_t)taken : write(fd, bytes, length);
}

void output_open(struct stream *stream, int fd) {
    mode_t mode = stream->descriptor.identity.mode;
    struct sink *sink = &stream->sink;
    sink->fd = fd;
    if (S_ISREG(mode)) {
        sink->style = SINK_FILE;
        sink->write = write_to_log;
        return;
    }
    if (S_ISSOCK(mode)) {
        sink->style = SINK_SOCKET;
        return;
    }
    /* O_NONBLOCK on the user's descriptor would reach every process that shares it. */
    int own = open(proc_fd_path(fd), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    sink->fd = own < 0 ? fd : own;
    sink->style = own < 0 ? SINK_BLOCKING : SINK_PIPE;
    if (own >= 0 && stream->descriptor.kind == STREAM_DUPLEX)
        sink->style = SINK_BATCHES;
}

/* The program was told that its write succeeded, and its stderr may lie on the same full disk. */
static void report_lost_output(int fd, int error) {
    char line[PATH_MAX + 256];
    snprintf(line, sizeof line, "write error on descriptor %s: %s", descriptor_name(fd),
             strerror(error));
    program_warn("%s", line);
    if (error == ENOSPC || error == EDQUOT) {
        strcat(line, "; free some space there, and run the job again");
        program_fail_job(FAILURE_OUTPUT, line);
    }
    output_lost = true;
}

void output_fail(struct stream *stream, int error) {
    if (error != EPIPE && error != ECONNRESET)
        report_lost_output(*stream->numbers, error);
    channel_tell(MESSAGE_CLOSED, stream->index, 0);
    stream_close(stream);
}

static void pump(struct stream *stream) {
    struct sink *sink = &stream->sink;
    if (!program.started) /* It may stay after all, and then needs its descriptors. */
        return;
    int error = stream->events & (POLLERR | POLLHUP) ? EPIPE : sink_write(sink);
    if (error)
        return output_fail(stream, error);
    if (stream->at_eof && sink->start == sink->end) {
        if (stream->shuts_down)
            shutdown(sink->fd, SHUT_WR);
        return stream_close(stream);
    }
    local_pipe_consider(stream);
    bool flushed = stream->flushing && sink->start == sink->end;
    stream->flushing &= !flushed;
    /* A file's unfinished line counts as taken, or its rest could not come. */
    int64_t taken = sink->written + (sink->style == SINK_FILE ? sink->end - sink->start : 0);
    if (flushed || taken - stream->credited >= output_window(stream->credited) / 4) {
        channel_tell(MESSAGE_TAKEN, stream->index, taken - stream->credited);
        if (sink->style == SINK_PIPE && stream->credited < BUSY_STREAM &&
            sink->written >= BUSY_STREAM && fcntl(sink->fd, F_GETPIPE_SZ) < BUSY_PIPE)
            fcntl(sink->fd, F_SETPIPE_SZ, BUSY_PIPE);
        stream->credited = taken;
    }
    if (sink->was_torn)
        stream_fail(stream, "is a pipe that had no room for several of its writes at once, so one was cut");
    if (sink->lacks_room)
        wait_at_most(ROOM_SECONDS);
    wait_for(sink->fd, sink_ready(sink) && !sink->lacks_room ? POLLOUT : 0, &stream->events);
}

static void on_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_DATA) {
        size_t dropped = input_repay(stream, message->length);
        stream->sink.written += dropped;
        sink_add(&stream->sink, message->data + dropped, message->length - dropped, message->value);
    }
    if (message->type == MESSAGE_WANTED) {
        stream->flushing = true;
        stream->sink.cut = DATA_WHOLE;
    }
    if (message->type == MESSAGE_UNCARRIED)
        stream_fail(stream, PASSES_FILES);
    if (message->type == MESSAGE_EOF) {
        stream->shuts_down = message->value;
        stream->at_eof = true;
        stream->sink.cut = DATA_WHOLE;
    }
}

const struct stream_class OUTPUT_CLASS = {pump, on_message};
