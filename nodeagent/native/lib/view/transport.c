#include "transport.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "handed.h"
#include "rings.h"

enum { PIECE_BYTES = 256 << 10, ACKNOWLEDGE_BYTES = 256 << 10 };
enum { INPUT, OUTPUT, OFFERS, RINGS };

/* How far a way's last frame, and the piece after it, have come. */
struct arrival {
    struct transport_frame frame;
    size_t filled;
};

static struct rings rings;
static int offers = -1;
static struct arrival by_pipe, by_rings;
static struct buffer kept;   /* All from `acknowledged` on. */
static struct buffer framed; /* What standard output has yet to take. */
static uint64_t acknowledged, sent, received, received_told;
static bool has_ended;
static bool makes_no_sense; /* What came before that frame is still served. */

static uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }

void transport_begin(int rings_fd) {
    struct stat status;
    if (fstat(rings_fd, &status) == 0 && S_ISSOCK(status.st_mode))
        offers = rings_fd;
    fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
    fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK);
}

void transport_add(const void *bytes, size_t length) { buffer_add(&kept, bytes, length); }

size_t transport_unsent(void) { return acknowledged + buffer_length(&kept) - sent; }

static bool has_frame_to_send(void) {
    return transport_unsent() || received - received_told >= ACKNOWLEDGE_BYTES;
}

static size_t put_frame(char *place, size_t room) {
    struct transport_frame frame = {sent, smaller(transport_unsent(), room - sizeof frame), received};
    memcpy(place, &frame, sizeof frame);
    if (frame.length)
        memcpy(place + sizeof frame, kept.bytes + kept.start + (sent - acknowledged), frame.length);
    sent += frame.length;
    received_told = received;
    return sizeof frame + frame.length;
}

/* A frame that standard output has begun must be finished, whichever way is in use by then. */
static void send_frames(void) {
    char *place;
    for (size_t room; rings.in && has_frame_to_send() &&
                      (room = rings_writable(&rings, &place)) >= PIECE_BYTES / 4;) {
        rings_produce(&rings, put_frame(place, smaller(room, PIECE_BYTES)));
        rings_notify(&rings);
    }
    for (ssize_t length = 0; length >= 0 && !has_ended;) {
        if (!buffer_length(&framed) && !rings.in && has_frame_to_send()) {
            size_t room = sizeof(struct transport_frame) + smaller(transport_unsent(), PIECE_BYTES);
            place = buffer_reserve(&framed, room);
            framed.end += put_frame(place, room);
        }
        if (!buffer_length(&framed))
            return;
        length = write(STDOUT_FILENO, framed.bytes + framed.start, buffer_length(&framed));
        framed.start += length > 0 ? length : 0;
        has_ended = length < 0 && errno != EAGAIN && errno != EINTR;
    }
}

static bool fill_polls(struct pollfd polls[TRANSPORT_POLLS], bool reads) {
    polls[INPUT] = (struct pollfd){reads && !has_ended ? STDIN_FILENO : -1, POLLIN, 0};
    polls[OUTPUT] =
        (struct pollfd){buffer_length(&framed) && !has_ended ? STDOUT_FILENO : -1, POLLOUT, 0};
    polls[OFFERS] = (struct pollfd){offers, POLLIN, 0};
    polls[RINGS] = (struct pollfd){rings.in ? rings.socket : -1, POLLIN, 0};
    return !rings.in || rings_await(&rings, reads, has_frame_to_send() ? PIECE_BYTES : 0);
}

bool transport_prepare(struct pollfd polls[TRANSPORT_POLLS]) {
    send_frames();
    return fill_polls(polls, true) && !makes_no_sense;
}

static void leave_rings(void) {
    rings_close(&rings);
    by_rings = (struct arrival){0};
    sent = acknowledged;
}

/* Rings that cannot be mapped are closed, which ends their tunnel once the far end uses its own. */
static void change_ways(const struct pollfd polls[TRANSPORT_POLLS]) {
    int fds[2];
    if (rings.in && !rings_woken(&rings, polls[RINGS].revents))
        leave_rings();
    if (!polls[OFFERS].revents)
        return;
    if (handed_receive(offers, &(char){0}, 1, fds, 2) <= 0) {
        offers = -1;
        return;
    }
    leave_rings();
    if (fds[1] >= 0 && !rings_open(&rings, fds[0], fds[1], false))
        close(fds[1]);
    close(fds[0]);
}

static void take_frame(const struct transport_frame *frame) {
    makes_no_sense |=
        frame->position > received || frame->acknowledged > acknowledged + buffer_length(&kept);
    if (makes_no_sense || frame->acknowledged <= acknowledged)
        return;
    kept.start += frame->acknowledged - acknowledged;
    acknowledged = frame->acknowledged;
    sent = sent > acknowledged ? sent : acknowledged;
}

static void take(struct arrival *way, const char *bytes, size_t length, struct buffer *input) {
    struct transport_frame *frame = &way->frame;
    for (size_t part; length && !makes_no_sense; bytes += part, length -= part) {
        if (way->filled < sizeof *frame) {
            part = smaller(length, sizeof *frame - way->filled);
            memcpy((char *)frame + way->filled, bytes, part);
            if ((way->filled += part) < sizeof *frame)
                continue;
            take_frame(frame);
        } else {
            part = smaller(length, frame->length);
            size_t known = smaller(part, received - frame->position);
            buffer_add(input, bytes + known, part - known);
            received += part - known;
            frame->position += part;
            frame->length -= part;
        }
        way->filled = frame->length ? way->filled : 0;
    }
}

bool transport_receive(const struct pollfd polls[TRANSPORT_POLLS], struct buffer *input) {
    if (makes_no_sense)
        errx(1, "the far end's frame makes no sense; do both hosts run one release?");
    change_ways(polls);
    if (rings.in) {
        const char *bytes;
        size_t length = rings_readable(&rings, &bytes);
        take(&by_rings, bytes, length, input);
        rings_consume(&rings, length);
        rings_notify(&rings);
    }
    if (polls[INPUT].revents) {
        char bytes[64 << 10];
        ssize_t length = read(STDIN_FILENO, bytes, sizeof bytes);
        has_ended |= length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR);
        take(&by_pipe, bytes, length > 0 ? length : 0, input);
    }
    return !has_ended;
}

void transport_flush(void) {
    struct pollfd polls[TRANSPORT_POLLS];
    while (send_frames(), !has_ended && (transport_unsent() || (!rings.in && buffer_length(&framed)))) {
        bool may_sleep = fill_polls(polls, false);
        poll(polls, TRANSPORT_POLLS, may_sleep ? -1 : 0);
        change_ways(polls);
    }
}

void transport_rest(void) {
    struct buffer smaller_copy = {0};
    if (buffer_length(&kept))
        buffer_add(&smaller_copy, kept.bytes + kept.start, buffer_length(&kept));
    free(kept.bytes);
    kept = smaller_copy;
    buffer_release(&framed);
    rings_rest(&rings);
}
