/* The pipes through which the program reads and writes what the ghost has as pipes or sockets. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "stream.h"
#include "waiting.h"

enum { READ_END, WRITE_END };
static const double REPORT_SECONDS = 0.01, DUPLEX_LOOK_SECONDS = 0.1, WRITE_SECONDS = 0.1;

static bool open_pipe(struct stream *stream, int their_end, int our_flags) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    stream->theirs = ends[their_end];
    stream->ours = stream->sink.fd = stream->gauge = ends[!their_end];
    fcntl(stream->theirs, F_SETFL, stream->descriptor.flags & (O_NONBLOCK | O_APPEND));
    fcntl(stream->ours, F_SETFL, O_NONBLOCK | our_flags);
    return true;
}

static int unread(int fd) {
    int count = 0;
    ioctl(fd, FIONREAD, &count);
    return count;
}

static void enlarge_when_busy(const struct stream *stream, int64_t before, int64_t after) {
    if (before < BUSY_STREAM && after >= BUSY_STREAM)
        fcntl(stream->ours, F_SETPIPE_SZ, BUSY_PIPE);
}

/* Each read by the program sends a SIGIO, which wakes the keeper to count what is left. */
static bool open_input(struct stream *stream) {
    return open_pipe(stream, READ_END, O_ASYNC) && fcntl(stream->ours, F_SETOWN, getpid()) == 0;
}

static void report(struct stream *stream, int64_t consumed) {
    if (consumed > stream->reported) {
        channel_tell(MESSAGE_TAKEN, stream->index, consumed - stream->reported);
        enlarge_when_busy(stream, stream->reported, consumed);
        stream->reported = consumed;
    }
    stream->report_by = 0;
}

static void pump_input(struct stream *stream) {
    struct sink *sink = &stream->sink;
    bool abandoned = stream->events & POLLERR || sink_write(sink);
    int64_t consumed =
        sink->written - (sink->written > stream->reported ? unread(stream->gauge) : 0);
    bool drained = consumed == sink->written && !sink_ready(sink);
    if (abandoned || drained || consumed - stream->reported >= CHUNK) {
        report(stream, consumed);
    } else if (consumed > stream->reported) {
        double now = monotonic_seconds();
        stream->report_by = stream->report_by ? stream->report_by : now + REPORT_SECONDS;
        wait_at_most(stream->report_by - now);
        if (now >= stream->report_by)
            report(stream, consumed);
    }
    /* The EOF waits until all is read: without our end there would be nothing to count with. */
    if (abandoned || (drained && stream->at_eof)) {
        channel_tell(MESSAGE_CLOSED, stream->index, 0);
        if (abandoned || !bridge_carry_on(stream))
            stream_close(stream);
        return;
    }
    wait_for(stream->ours, sink_ready(sink) ? POLLOUT : 0, &stream->events);
}

/* Each byte goes either to the program or to these reads, so the count is exact. */
static void take_back(struct stream *stream) {
    bool is_socket = stream->gauge != stream->ours;
    int fd = is_socket ? stream->gauge
                       : open(proc_fd_path(stream->ours), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    for (ssize_t length; (length = is_socket ? recv(fd, channel_scratch, CHUNK, MSG_DONTWAIT)
                                             : read(fd, channel_scratch, CHUNK)) > 0;)
        stream->sink.written -= length;
    if (!is_socket)
        close(fd);
    sink_clear(&stream->sink);
    stream->at_eof = false;
    report(stream, stream->sink.written);
    channel_tell(MESSAGE_RECALL, stream->index, 0);
}

static void on_input_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_RECALL)
        take_back(stream);
    if (message->type == MESSAGE_DATA)
        sink_add(&stream->sink, message->data, message->length, false);
    stream->at_eof |= message->type == MESSAGE_EOF;
}

static bool settle_input(struct stream *stream, bool first) {
    (void)first;
    report(stream, stream->sink.written - unread(stream->gauge));
    return true;
}

static bool open_output(struct stream *stream) {
    if (file_open_appended(stream))
        return true;
    if (!open_pipe(stream, WRITE_END, 0))
        return false;
    if (stream->descriptor.broken)
        stream_close(stream);
    return true;
}

static void read_output(struct stream *stream) {
    for (ssize_t credit; (credit = stream_credit(stream));) {
        ssize_t length = read(stream->ours, channel_scratch, credit);
        if (length == 0) {
            channel_tell(MESSAGE_EOF, stream->index, 0);
            stream_close(stream);
        }
        if (length <= 0)
            return;
        /* A shorter read has emptied the pipe, so it ends where a write did. */
        bool cut = length == credit && unread(stream->ours);
        enlarge_when_busy(stream, stream->sent, stream->sent + length);
        /* Unless that write was too long for the pipe. A file would have taken it whole. */
        bool doubted = S_ISREG(stream->descriptor.identity.mode) &&
                       channel_scratch[length - 1] != '\n' &&
                       (stream->whole_by || length >= PIPE_BUF);
        stream->whole_by = doubted ? monotonic_seconds() + WRITE_SECONDS : 0;
        stream_send(stream, MESSAGE_DATA, cut || doubted, channel_scratch, length);
        if (!cut && !(stream->events & POLLHUP))
            return;
    }
}

static void pump_output(struct stream *stream) {
    if (stream->bridge >= 0 && stream->taken == stream->sent)
        bridge_hand_over(stream);
    if (stream->bridge >= 0 || stream->closed)
        return;
    if (stream->events)
        read_output(stream);
    if (stream->closed || !stream_credit(stream))
        return;
    wait_for(stream->ours, POLLIN, &stream->events);
    if (!stream->whole_by)
        return;
    double left = stream->whole_by - monotonic_seconds();
    wait_at_most(left);
    if (left <= 0 && !unread(stream->ours)) {
        channel_tell(MESSAGE_DATA, stream->index, false);
        stream->whole_by = 0;
    }
}

static void on_output_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_PAIRED)
        bridge_call(stream, message->value);
}

/* The rest goes without credit: the ghost must learn of the end even if its reader is stuck. */
static bool settle_output(struct stream *stream, bool first) {
    bridge_close(stream);
    for (ssize_t left = first ? unread(stream->ours) : 0, length; left > 0; left -= length) {
        length = read(stream->ours, channel_scratch, left < CHUNK ? left : CHUNK);
        if (length <= 0)
            break;
        stream_send(stream, MESSAGE_DATA, length < left, channel_scratch, length);
    }
    return true;
}

/* A socket stands for the pipe, or the program's own writes would be counted as unread input. */
static bool open_duplex(struct stream *stream) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    stream->ours = stream->sink.fd = ends[0];
    stream->gauge = ends[1];
    stream->theirs = fcntl(stream->gauge, F_DUPFD_CLOEXEC, 0);
    fcntl(stream->theirs, F_SETFL, stream->descriptor.flags & O_NONBLOCK);
    return fcntl(stream->ours, F_SETFL, O_NONBLOCK) == 0;
}

static void pump_duplex(struct stream *stream) {
    pump_input(stream);
    if (!stream->closed)
        pump_output(stream);
    if (stream->sink.written > stream->reported)
        wait_at_most(DUPLEX_LOOK_SECONDS);
}

static bool settle_duplex(struct stream *stream, bool first) {
    return settle_input(stream, first) && settle_output(stream, first);
}

const struct stream_class DUPLEX_CLASS = {open_duplex, pump_duplex, on_input_message,
                                          settle_duplex};
const struct stream_class INPUT_CLASS = {open_input, pump_input, on_input_message, settle_input};
const struct stream_class OUTPUT_CLASS = {open_output, pump_output, on_output_message, settle_output};
