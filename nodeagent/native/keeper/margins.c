#include "margins.h"

#include <string.h>
#include <unistd.h>

static off_t tail_start(const struct stream *stream) {
    return stream->descriptor.offset - stream->descriptor.tail_margin;
}

bool margins_fill(const struct stream *stream, int fd) {
    ssize_t head = stream->descriptor.head_margin, tail = stream->descriptor.tail_margin;
    return (!head || pwrite(fd, stream->margins, head, 0) == head) &&
           (!tail || pwrite(fd, stream->margins + head, tail, tail_start(stream)) == tail);
}

/* Only bytes that differ are sent, since another process may have changed their neighbours. */
static void compare(struct stream *stream, int fd, char *former, off_t at, off_t size, off_t end) {
    size = size < end - at ? size : end - at;
    ssize_t got = size > 0 ? pread(fd, channel_scratch, size, at) : 0;
    for (ssize_t first = 0, last; first < got; first = last + 1) {
        for (last = first; last < got && channel_scratch[last] != former[last]; last++)
            former[last] = channel_scratch[last];
        if (last > first)
            stream_send(stream, MESSAGE_PATCH, at + first, former + first, last - first);
    }
}

/* A file system may round the margins up, or know of no holes. Then the bytes must tell. */
static bool is_touched(int fd, off_t from, off_t to) {
    for (off_t data; from < to && (data = lseek(fd, from, SEEK_DATA)) >= 0 && data < to;) {
        if (data > from && lseek(fd, data, SEEK_HOLE) < to)
            return true;
        ssize_t got = pread(fd, channel_scratch, to - data < CHUNK ? to - data : CHUNK, data);
        if (got <= 0)
            break;
        if (*channel_scratch || memcmp(channel_scratch, channel_scratch + 1, got - 1))
            return true;
        from = data + got;
    }
    return false;
}

void margins_send_changes(struct stream *stream, int fd, off_t length) {
    size_t head = stream->descriptor.head_margin;
    compare(stream, fd, stream->margins, 0, head, length);
    compare(stream, fd, stream->margins + head, tail_start(stream), stream->descriptor.tail_margin, length);
    if (is_touched(fd, head, tail_start(stream) < length ? tail_start(stream) : length))
        channel_tell(MESSAGE_UNCARRIED, stream->index, 0);
}
