#include "sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"
#include "pipe_pages.h"

enum { LONGEST_LINE = 1 << 20, BATCHES_PIPE = 1 << 20 };

/* A long write of text reaches a pipe in one go, and so no other writer's comes into its lines. */
static bool ends_long_text(const struct sink *sink, const char *data, size_t length, size_t page) {
    const char *last_page = sink->bytes + sink->end - page;
    return data[length - 1] == '\n' && last_page[page - 1] != '\n' && !memchr(last_page, 0, page);
}

/* A pipe takes up to a page whole or not at all, and of several full pages a whole number. */
static void add_piece(struct sink *sink, const char *data, size_t length) {
    size_t page = getpagesize(), count = sink->piece_count - sink->first_piece;
    size_t last = count ? sink->pieces[sink->piece_count - 1] : 0;
    bool follows_full = last && last % page == 0 && sink->style != SINK_BLOCKING && sink->style != SINK_BATCHES;
    if ((last && last + length <= page) || (last && sink->cut == DATA_PART) ||
        (follows_full && (length % page == 0 || ends_long_text(sink, data, length, page)))) {
        sink->pieces[sink->piece_count - 1] += length;
        return;
    }
    if (sink->first_piece > count) {
        memcpy(sink->pieces, sink->pieces + sink->first_piece, count * sizeof *sink->pieces);
        sink->first_piece = 0;
        sink->piece_count = count;
    }
    sink->pieces = reallocate(sink->pieces, (sink->piece_count + 1) * sizeof *sink->pieces);
    sink->pieces[sink->piece_count++] = length;
}

void sink_add(struct sink *sink, const char *data, size_t length, enum data_end end) {
    size_t kept = sink->end - sink->start;
    if (length && (end == DATA_PAGES || sink->style == SINK_BATCHES))
        add_piece(sink, data, length);
    sink->cut = end;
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
    if (sink->cut == DATA_PART)
        return 0;
    if (sink->cut != DATA_DOUBTED || !kept)
        return kept;
    size_t longest = sink->style == SINK_FILE ? LONGEST_LINE : PIPE_BUF;
    size_t tail = kept < longest ? kept : longest;
    const char *first = sink->bytes + sink->start,
               *newline = memrchr(first + kept - tail, '\n', tail);
    if (newline && !memchr(first + kept - tail, 0, tail))
        return newline + 1 - first;
    return kept < longest ? 0 : kept;
}

/* If the writes are not known, lines stand for them. What has a NUL is no text, and goes in bulk. */
static size_t piece(const struct sink *sink, size_t ready) {
    const char *first = sink->bytes + sink->start;
    if (sink->first_piece < sink->piece_count) {
        size_t length = sink->pieces[sink->first_piece], page = getpagesize();
        length = length < ready ? length : ready;
        return sink->style == SINK_BLOCKING && length > page ? page : length;
    }
    if (ready <= PIPE_BUF || sink->style == SINK_WHOLE || sink->style == SINK_FILE)
        return ready;
    if (sink->style != SINK_BLOCKING && memchr(first, 0, PIPE_BUF))
        return ready;
    const char *newline = memrchr(first, '\n', PIPE_BUF);
    return newline ? newline + 1 - first : PIPE_BUF;
}

/* Linux keeps a write of any length whole if it finds room. What is unread may fill its pages by half. */
static bool has_room_for_batch(const struct sink *sink, size_t length) {
    if (length <= PIPE_BUF)
        return true;
    size_t waiting = unread(sink->fd), needed = 2 * waiting + length + 2 * getpagesize();
    if (fcntl(sink->fd, F_GETPIPE_SZ) < BATCHES_PIPE)
        fcntl(sink->fd, F_SETPIPE_SZ, BATCHES_PIPE);
    return !waiting || needed <= (size_t)fcntl(sink->fd, F_GETPIPE_SZ) / 2; /* The rest is for other ghosts. */
}

int sink_write(struct sink *sink) {
    for (size_t ready = sink_ready(sink); ready;) {
        struct pollfd writable = {.fd = sink->fd, .events = POLLOUT};
        if (sink->style == SINK_BLOCKING && poll(&writable, 1, 0) <= 0)
            return 0;
        const char *first = sink->bytes + sink->start;
        size_t length = piece(sink, ready);
        if ((sink->lacks_room = sink->style == SINK_BATCHES && !has_room_for_batch(sink, length)))
            return 0;
        ssize_t done = sink->style == SINK_SOCKET ? send(sink->fd, first, length, MSG_DONTWAIT)
                                                  : (sink->write ?: write)(sink->fd, first, length);
        if (done < 0)
            return errno == EAGAIN || errno == EINTR ? 0 : errno;
        sink->was_torn |= sink->style == SINK_BATCHES && (size_t)done < length;
        sink->start += done;
        sink->written += done;
        ready -= done;
        if (sink->first_piece < sink->piece_count && !(sink->pieces[sink->first_piece] -= done))
            sink->first_piece++;
    }
    if (sink->start == sink->end)
        sink_clear(sink);
    return 0;
}

void sink_clear(struct sink *sink) {
    free(sink->bytes);
    free(sink->pieces);
    sink->bytes = NULL;
    sink->pieces = NULL;
    sink->start = sink->end = sink->room = sink->first_piece = sink->piece_count = 0;
}
