#include "sink.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"

enum { LONGEST_LINE = 1 << 20 };

void sink_add(struct sink *sink, const char *data, size_t length, bool cut) {
    size_t kept = sink->end - sink->start;
    sink->cut = cut;
    if (!length)
        return;
    if (sink->end + length > sink->room && sink->start >= kept && sink->start) {
        memcpy(sink->bytes, sink->bytes + sink->start, kept);
        sink->start = 0;
        sink->end = kept;
    }
    if (sink->end + length > sink->room) {
        sink->room = kept ? 2 * (sink->end + length) : length;
        sink->bytes = reallocate(sink->bytes, sink->room);
    }
    memcpy(sink->bytes + sink->end, data, length);
    sink->end += length;
}

size_t sink_ready(const struct sink *sink) {
    size_t kept = sink->end - sink->start;
    if (!sink->cut || !kept)
        return kept;
    size_t longest = sink->style == SINK_FILE ? LONGEST_LINE : PIPE_BUF;
    size_t tail = kept < longest ? kept : longest;
    const char *first = sink->bytes + sink->start,
               *newline = memrchr(first + kept - tail, '\n', tail);
    if (newline)
        return newline + 1 - first;
    return kept < longest ? 0 : kept;
}

/* A pipe takes PIPE_BUF bytes whole or not at all. What has a NUL is no text, and goes in bulk. */
static size_t piece(const struct sink *sink, size_t ready) {
    const char *first = sink->bytes + sink->start;
    if (ready <= PIPE_BUF || sink->style == SINK_WHOLE || sink->style == SINK_FILE)
        return ready;
    if (sink->style != SINK_BLOCKING && memchr(first, 0, PIPE_BUF))
        return ready;
    const char *newline = memrchr(first, '\n', PIPE_BUF);
    return newline ? newline + 1 - first : PIPE_BUF;
}

int sink_write(struct sink *sink) {
    for (size_t ready = sink_ready(sink); ready;) {
        struct pollfd writable = {.fd = sink->fd, .events = POLLOUT};
        if (sink->style == SINK_BLOCKING && poll(&writable, 1, 0) <= 0)
            return 0;
        const char *first = sink->bytes + sink->start;
        size_t length = piece(sink, ready);
        ssize_t done = sink->style == SINK_SOCKET ? send(sink->fd, first, length, MSG_DONTWAIT)
                                                  : write(sink->fd, first, length);
        if (done < 0)
            return errno == EAGAIN || errno == EINTR ? 0 : errno;
        sink->start += done;
        sink->written += done;
        ready -= done;
    }
    if (sink->start == sink->end)
        sink_clear(sink);
    return 0;
}

void sink_clear(struct sink *sink) {
    free(sink->bytes);
    sink->bytes = NULL;
    sink->start = sink->end = sink->room = 0;
}
