/* The pipes through which the program reads and writes what the ghost has as pipes or sockets. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pipe_pages.h"
#include "socket_bytes.h"
#include "stand_ins.h"
#include "stream.h"
#include "waiting.h"

enum { READ_END, WRITE_END, HUNG_UP = POLLHUP | POLLRDHUP };
enum { DUPLEX_BUFFER = 16 << 10 }; /* All that waits in it goes into the real pipe at once. */
static const double REPORT_SECONDS = 0.01, DUPLEX_LOOK_SECONDS = 0.1;

static bool open_pipe(struct stream *stream, int their_end, int our_flags) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    stream->theirs = ends[their_end];
    stream->ours = stream->sink.fd = stream->unread_fd = ends[!their_end];
    fcntl(stream->theirs, F_SETFL, stream->descriptor.flags & (O_NONBLOCK | O_APPEND));
    fcntl(stream->ours, F_SETFL, O_NONBLOCK | our_flags);
    return true;
}

static void enlarge_when_busy(const struct stream *stream, int64_t before, int64_t after) {
    if (before < BUSY_STREAM && after >= BUSY_STREAM)
        fcntl(stream->ours, F_SETPIPE_SZ, BUSY_PIPE);
}

/* Each read by the program sends a SIGIO, which wakes the keeper to count what is left. */
static bool open_input(struct stream *stream) {
    if (stream->descriptor.is_private)
        return open_pipe(stream, READ_END, 0);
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

static int64_t consumed_so_far(const struct stream *stream) {
    if (stream->sink.written <= stream->reported || stream->descriptor.is_private)
        return stream->sink.written;
    return stream->sink.written - (stream->pair ? socket_pair_unread(stream) : unread(stream->unread_fd));
}

static void pump_input(struct stream *stream) {
    struct sink *sink = &stream->sink;
    bool abandoned = stream->events & (POLLERR | POLLHUP) || sink_write(sink);
    int64_t consumed = consumed_so_far(stream);
    bool drained = consumed == sink->written && !sink_ready(sink);
    bool is_awaited = !stream->descriptor.is_private; /* Else a report only gives credit. */
    if (abandoned || (drained && is_awaited) || consumed - stream->reported >= CHUNK) {
        report(stream, consumed);
    } else if (consumed > stream->reported && is_awaited) {
        double now = monotonic_seconds();
        stream->report_by = stream->report_by ? stream->report_by : now + REPORT_SECONDS;
        wait_at_most(stream->report_by - now);
        if (now >= stream->report_by)
            report(stream, consumed);
    }
    /* The EOF waits until all is read: without our end there would be nothing to count with. */
    if (abandoned || (drained && stream->at_eof)) {
        channel_tell(MESSAGE_CLOSED, stream->index, 0);
        if (abandoned || !local_pipe_carry_on(stream))
            stream_close(stream);
        return;
    }
    wait_for(stream->ours, sink_ready(sink) ? POLLOUT : 0, &stream->events);
}

/* Each byte goes either to the program or to these reads, so the count is exact. */
static void take_back(struct stream *stream) {
    bool is_socket = stream->unread_fd != stream->ours;
    int fd = is_socket ? stream->unread_fd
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
        sink_add(&stream->sink, message->data, message->length, message->value);
    stream->at_eof |= message->type == MESSAGE_EOF;
}

static bool settle_input(struct stream *stream, bool first) {
    (void)first;
    report(stream, consumed_so_far(stream));
    return true;
}

static bool is_appended(const struct stream *stream) { return S_ISREG(stream->descriptor.identity.mode); }

static bool open_output(struct stream *stream) {
    if (file_open_appended(stream))
        return true;
    if (!open_pipe(stream, WRITE_END, 0))
        return false;
    if (is_appended(stream))
        fcntl(stream->theirs, F_SETFL, fcntl(stream->theirs, F_GETFL) | O_DIRECT);
    if (stream->descriptor.broken)
        stream_close(stream);
    return true;
}

static void send_pages(void *stream, const char *bytes, size_t length) {
    stream_send(stream, MESSAGE_DATA, DATA_PAGES, bytes, length);
}

/* All that waits ends where a write did, unless that write was too long for the buffer. */
static size_t send_waiting(struct stream *stream) {
    size_t waiting = unread(stream->ours), left = waiting;
    for (ssize_t length; left; left -= length) {
        size_t most = left < CHUNK ? left : CHUNK;
        bool had_files = false;
        length = stream->pair ? socket_bytes(stream->ours, channel_scratch, most, 0, &had_files)
                              : read(stream->ours, channel_scratch, most);
        if (had_files)
            channel_tell(MESSAGE_UNCARRIED, stream->index, 0);
        if (length <= 0)
            break;
        stream_send(stream, MESSAGE_DATA, (size_t)length < left ? DATA_PART : DATA_WHOLE, channel_scratch, length);
    }
    return waiting - left;
}

static size_t send_output(struct stream *stream, size_t most) {
    bool is_pipe = stream->descriptor.kind == STREAM_OUTPUT && S_ISFIFO(stream->descriptor.identity.mode);
    stand_ins_mark_busy(stream);
    int64_t before = stream->sent;
    size_t length = is_pipe               ? pipe_pages_read(stream->ours, most, send_pages, stream)
                    : is_appended(stream) ? appends_send(stream, most)
                                          : send_waiting(stream);
    enlarge_when_busy(stream, before, stream->sent);
    return length;
}

static bool is_standard_error(const struct stream *stream) {
    for (size_t i = 0; i < stream->count; i++)
        if (stream->numbers[i] == STDERR_FILENO)
            return true;
    return false;
}

static void read_output(struct stream *stream) {
    for (ssize_t credit; (credit = stream_credit(stream));) {
        size_t length = send_output(stream, credit);
        if (!length && stream->events & HUNG_UP) {
            appends_send_rest(stream);
            if (is_standard_error(stream)) /* At the EOF the ghost closes it. */
                streams_report_lost_writes();
            channel_tell(MESSAGE_EOF, stream->index, stream->pair && socket_pair_is_open(stream));
            return stream_close(stream);
        }
        if (length <= PIPE_BUF && !(stream->events & HUNG_UP))
            return;
    }
}

static void pump_output(struct stream *stream) {
    if (stream->local_pipe >= 0 && stream->taken == stream->sent)
        local_pipe_hand_over(stream);
    if (stream->local_pipe >= 0 || stream->closed)
        return;
    if (stream->events & (POLLIN | HUNG_UP))
        read_output(stream);
    if (stream->closed || !stream_credit(stream))
        return;
    wait_for(stream->ours, POLLIN | POLLRDHUP, &stream->events);
    appends_pump(stream);
}

static void on_output_message(struct stream *stream, const struct message *message) {
    if (message->type == MESSAGE_SOLE_READER)
        local_pipe_call(stream, message->value);
}

static void send_without_credit(struct stream *stream) {
    for (ssize_t left = unread(stream->ours), length = 1; left > 0 && length; left -= length)
        length = send_output(stream, left);
}

/* On one host the program would still be waiting for a reader that is a whole window behind. */
void output_catch_up(struct stream *stream) {
    if (stream->local_pipe < 0 && (is_appended(stream) || stream->sent - stream->taken < STREAM_WINDOW))
        send_without_credit(stream);
    appends_pump(stream);
}

/* The ghost must learn of the end even if its reader is stuck. */
static bool settle_output(struct stream *stream, bool first) {
    local_pipe_close(stream);
    if (first) {
        send_without_credit(stream);
        appends_send_rest(stream);
    }
    return true;
}

/* A socket stands for the pipe, or the program's own writes would be counted as unread input. */
static bool open_duplex(struct stream *stream) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    stream->ours = stream->sink.fd = ends[0];
    stream->unread_fd = ends[1];
    stream->theirs = fcntl(stream->unread_fd, F_DUPFD_CLOEXEC, 0);
    setsockopt(stream->theirs, SOL_SOCKET, SO_SNDBUF, &(int){DUPLEX_BUFFER}, sizeof(int));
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
