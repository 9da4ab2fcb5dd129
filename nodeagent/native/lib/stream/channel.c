#include "channel.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "handed.h"
#include "messages.h"
#include "rings.h"
#include "view_control.h"
#include "waiting.h"

enum {
    UNACKNOWLEDGED_MAX = 2 << 20, /* So an agent never holds more than this for one connection. */
    ACKNOWLEDGE_BYTES = 256 << 10,
    PACKET_COST = 4096, /* Counted on top of its length, so that small ones are acknowledged too. */
    RECEIVE_BATCH = 4,
    HEAP_KEPT = 8 << 20,
};

struct header {
    uint64_t number;   /* Of no meaning in a packet without messages. */
    uint64_t expected; /* Acknowledges all packets before this one. */
};

struct packet {
    struct packet *next;
    char *bytes;
    size_t length, room;
    uint64_t number;
    bool sealed; /* It has been sent once, so it takes no more messages. */
};

char channel_scratch[CHUNK];
static int connection = -1, rings_taker = -1;
static struct rings rings; /* In them each packet comes after its length. */
static short events;
static struct packet *oldest, *newest, *unsent;
static uint64_t next_number, expected;
static size_t in_flight, owed;
static bool view_must_flush; /* Before what is queued may leave. */

void *reallocate(void *block, size_t size) {
    void *larger = realloc(block, size);
    if (!larger) {
        fputs("bpspool: out of memory for a program's streams; raise `ulimit -v`\n", stderr);
        _exit(255);
    }
    return larger;
}

static size_t padded(size_t length) { return (length + 7) & ~(size_t)7; }

static void detach(void) {
    if (rings.in)
        rings_close(&rings);
    else if (connection >= 0)
        close(connection);
    connection = -1;
}

static void begin_repeating(void) {
    unsent = oldest;
    in_flight = 0;
    owed = expected ? ACKNOWLEDGE_BYTES : 0;
}

void channel_attach(int fd) {
    /* Otherwise a busy stream maps and unmaps its memory for each packet. */
    mallopt(M_MMAP_THRESHOLD, HEAP_KEPT);
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){UNACKNOWLEDGED_MAX / 2}, sizeof(int));
    detach();
    connection = fd;
    events = POLLIN;
    begin_repeating();
}

void channel_pass_rings_to(int socket) {
    if (rings_taker >= 0)
        close(rings_taker);
    rings_taker = socket;
}

void channel_rest(void) { rings_rest(&rings); }

/* How many bytes the rings must have for a packet to be whole. */
static size_t next_size(void) {
    const char *bytes;
    uint64_t length = sizeof(struct header);
    if (rings_readable(&rings, &bytes) >= sizeof length)
        memcpy(&length, bytes, sizeof length);
    return sizeof length + padded(length < PACKET_MAX ? length : PACKET_MAX);
}

bool channel_attached(void) { return connection >= 0; }

bool channel_signal_on_input(int signal) {
    fcntl(connection, F_SETOWN, getpid());
    fcntl(connection, F_SETSIG, signal);
    fcntl(connection, F_SETFL, signal ? O_ASYNC : 0);
    return poll(&(struct pollfd){connection, POLLIN, 0}, 1, 0) == 0 &&
           !(rings.in && rings_readable(&rings, NULL) >= next_size());
}

static void free_oldest(void) {
    struct packet *packet = oldest;
    oldest = packet->next;
    newest = oldest ? newest : NULL;
    free(packet->bytes);
    free(packet);
}

void channel_reset(void) {
    detach();
    while (oldest)
        free_oldest();
    unsent = NULL;
    next_number = expected = 0;
}

static char *make_room(size_t size) {
    if (!newest || newest->sealed || newest->length + size > PACKET_MAX) {
        struct packet *packet = reallocate(NULL, sizeof *packet);
        *packet = (struct packet){.length = sizeof(struct header), .number = next_number++};
        *(newest ? &newest->next : &oldest) = packet;
        newest = packet;
        unsent = unsent ? unsent : packet;
    }
    size_t needed = newest->length + size;
    if (needed > newest->room) {
        newest->room = needed > PACKET_MAX / 4 ? PACKET_MAX : 2 * needed;
        newest->bytes = reallocate(newest->bytes, newest->room);
    }
    return newest->bytes + newest->length;
}

char *channel_room(size_t length) {
    return make_room(sizeof(struct message) + padded(length)) + sizeof(struct message);
}

void channel_send(int type, int stream, int64_t value, const void *data, size_t length) {
    size_t sent = 0;
    view_must_flush |= message_is_telling(type);
    do {
        size_t part = length - sent < CHUNK ? length - sent : CHUNK;
        struct message *message = (void *)make_room(sizeof *message + padded(part));
        newest->length += sizeof *message + padded(part);
        *message = (struct message){.type = type, .stream = stream, .length = part, .value = value};
        if (message->data != data)
            memcpy(message->data, (const char *)data + sent, part);
        memset(message->data + part, 0, padded(part) - part);
        sent += part;
    } while (sent < length);
}

void channel_tell(int type, int stream, int64_t value) { channel_send(type, stream, value, "", 0); }

static bool put_in_rings(const void *bytes, uint64_t length) {
    char *place;
    if (rings_writable(&rings, &place) < sizeof length + length)
        return false;
    memcpy(mempcpy(place, &length, sizeof length), bytes, length);
    rings_produce(&rings, sizeof length + length);
    return true;
}

static bool transmit(void *bytes, size_t length, uint64_t number) {
    *(struct header *)bytes = (struct header){.number = number, .expected = expected};
    if (rings.in ? !put_in_rings(bytes, length)
                 : send(connection, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return false;
    owed = 0;
    return true;
}

void channel_flush(void) {
    if (connection < 0)
        return;
    bool clogged = false;
    if (view_must_flush && (view_must_flush = !view_flush()))
        wait_at_most(0);
    /* A packet is empty if channel_room() was all that it was made for. */
    while (unsent && unsent->length > sizeof(struct header) && in_flight < UNACKNOWLEDGED_MAX &&
           !clogged && !view_must_flush) {
        clogged = !transmit(unsent->bytes, unsent->length, unsent->number);
        if (!clogged) {
            unsent->sealed = true;
            in_flight += unsent->length + PACKET_COST;
            unsent = unsent->next;
        }
    }
    if (owed >= ACKNOWLEDGE_BYTES && !clogged)
        clogged = !transmit(&(struct header){0}, sizeof(struct header), 0);
    wait_for(connection, POLLIN | (clogged && !rings.in ? POLLOUT : 0), &events);
    if (!rings.in)
        return;
    rings_notify(&rings);
    if (!rings_await(&rings, next_size(), clogged ? RING_BYTES / 2 : 0))
        wait_at_most(0);
}

static void release_before(uint64_t number) {
    while (oldest && oldest->sealed && oldest->number < number) {
        if (unsent == oldest)
            unsent = oldest->next;
        else
            in_flight -= oldest->length + PACKET_COST;
        free_oldest();
    }
}

/* Both ends calculate with these counts and offsets, and find their place in a buffer by some. */
static bool is_plausible(const struct message *message) {
    switch (message->type) {
    case MESSAGE_TAKEN:
        return message->value >= 0 && message->value <= INT32_MAX;
    case MESSAGE_NUMBER:
        return message->value >= 0 && message->value < INT32_MAX;
    case MESSAGE_PATCH:
    case MESSAGE_RESERVE:
        return message->value >= 0 && message->value <= INT64_MAX / 2;
    case MESSAGE_SEEK:
    case MESSAGE_TRUNCATE:
        return message->value >= 0;
    }
    return true;
}

static void unpack(const char *packet, size_t length,
                   void (*on_message)(const struct message *)) {
    const struct header *header = (const void *)packet;
    release_before(header->expected);
    if (length == sizeof *header)
        return;
    owed += length + PACKET_COST;
    if (header->number != expected)
        return;
    expected++;
    bool is_refreshed = false;
    for (size_t at = sizeof *header; at + sizeof(struct message) <= length;) {
        const struct message *message = (const void *)(packet + at);
        at += sizeof *message + padded(message->length);
        if (!is_refreshed && (is_refreshed = message_is_telling(message->type)))
            view_refresh();
        if (at <= length && is_plausible(message))
            on_message(message);
    }
}

/* If they cannot be mapped, the connection is broken, and the next one leads through the agents. */
static void take_rings(const int fds[3]) {
    if (fds[2] >= 0 && rings_open(&rings, fds[0], connection, false))
        begin_repeating();
    else
        detach();
    if (rings.in && rings_taker >= 0)
        handed_send(rings_taker, "", 1, fds + 1, 2);
    for (int i = 0; i < 3; i++)
        close(fds[i]);
}

/* All that a tunnel has left behind is still taken. */
static void receive_from_rings(void (*on_message)(const struct message *)) {
    bool has_ended = !rings_woken(&rings, events);
    const char *bytes;
    for (int count = 0; has_ended || count < RECEIVE_BATCH; count++) {
        size_t size = next_size();
        if (rings_readable(&rings, &bytes) < size)
            break;
        if (size < sizeof(uint64_t) + sizeof(struct header))
            return detach();
        unpack(bytes + sizeof(uint64_t), size - sizeof(uint64_t), on_message);
        rings_consume(&rings, size);
    }
    if (has_ended)
        detach();
}

void channel_receive(void (*on_message)(const struct message *)) {
    static _Alignas(8) char packet[PACKET_MAX];
    if (rings.in)
        return receive_from_rings(on_message);
    for (int count = 0; connection >= 0 && events & ~POLLOUT && count < RECEIVE_BATCH; count++) {
        int fds[3];
        ssize_t length = handed_receive_now(connection, packet, PACKET_MAX, fds, 3);
        if (fds[0] >= 0)
            return take_rings(fds);
        if (length < 0 && errno == ECONNRESET)
            continue; /* Reported once, ahead of the packets that are still there to read. */
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (length < (ssize_t)sizeof(struct header))
            detach();
        else
            unpack(packet, length, on_message);
    }
}
