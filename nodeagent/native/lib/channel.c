#include "channel.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "waiting.h"

enum {
    PACKET_MAX = CHUNK + 4096,
    UNACKNOWLEDGED_MAX = 2 << 20, /* So an agent never holds more than this for one circuit. */
    ACKNOWLEDGE_BYTES = 256 << 10,
    PACKET_COST = 4096, /* Counted on top of its length, so that small ones are acknowledged too. */
    RECEIVE_BATCH = 4,
    HEAP_KEPT = 8 << 20,
};

struct header {
    uint8_t letter, unused[7];
    uint64_t number;   /* Of no meaning in a packet without messages. */
    uint64_t expected; /* Acknowledges all packets before this one. */
};

struct packet {
    struct packet *next;
    char *bytes;
    size_t length;
    uint64_t number;
    bool sealed; /* It has been sent once, so it takes no more messages. */
};

char channel_scratch[CHUNK];
static int circuit = -1;
static short events;
static struct packet *oldest, *newest, *unsent;
static uint64_t next_number, expected, heard;
static size_t in_flight, owed;

void *reallocate(void *block, size_t size) {
    void *larger = realloc(block, size);
    if (!larger) {
        fputs("bpspool: out of memory for a program's streams; raise `ulimit -v`\n", stderr);
        _exit(255);
    }
    return larger;
}

static size_t padded(size_t length) { return (length + 7) & ~(size_t)7; }

void channel_attach(int fd) {
    /* Otherwise a busy stream maps and unmaps its memory for each packet. */
    mallopt(M_MMAP_THRESHOLD, HEAP_KEPT);
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){UNACKNOWLEDGED_MAX / 2}, sizeof(int));
    if (circuit >= 0)
        close(circuit);
    circuit = fd;
    events = POLLIN;
    unsent = oldest;
    in_flight = 0;
    owed = heard ? ACKNOWLEDGE_BYTES : 0;
}

bool channel_attached(void) { return circuit >= 0; }

uint64_t channel_heard(void) { return heard; }

static char *make_room(size_t size) {
    if (!newest || newest->sealed || newest->length + size > PACKET_MAX) {
        struct packet *packet = reallocate(NULL, sizeof *packet);
        *packet = (struct packet){.length = sizeof(struct header), .number = next_number++};
        *(newest ? &newest->next : &oldest) = packet;
        newest = packet;
        unsent = unsent ? unsent : packet;
    }
    newest->bytes = reallocate(newest->bytes, newest->length + size);
    newest->length += size;
    return newest->bytes + newest->length - size;
}

void channel_send(int type, int stream, int64_t value, const void *data, size_t length) {
    size_t sent = 0;
    do {
        size_t part = length - sent < CHUNK ? length - sent : CHUNK;
        struct message *message = (void *)make_room(sizeof *message + padded(part));
        *message = (struct message){.type = type, .stream = stream, .length = part, .value = value};
        memcpy(message->data, (const char *)data + sent, part);
        memset(message->data + part, 0, padded(part) - part);
        sent += part;
    } while (sent < length);
}

void channel_tell(int type, int stream, int64_t value) { channel_send(type, stream, value, "", 0); }

static bool transmit(void *bytes, size_t length, uint64_t number) {
    *(struct header *)bytes =
        (struct header){.letter = LETTER_MESSAGES, .number = number, .expected = expected};
    if (send(circuit, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return false;
    owed = 0;
    return true;
}

void channel_flush(void) {
    if (circuit < 0)
        return;
    bool clogged = false;
    while (unsent && in_flight < UNACKNOWLEDGED_MAX && !clogged) {
        clogged = !transmit(unsent->bytes, unsent->length, unsent->number);
        if (!clogged) {
            unsent->sealed = true;
            in_flight += unsent->length + PACKET_COST;
            unsent = unsent->next;
        }
    }
    if (owed >= ACKNOWLEDGE_BYTES && !clogged)
        clogged = !transmit(&(struct header){0}, sizeof(struct header), 0);
    wait_for(circuit, POLLIN | (clogged ? POLLOUT : 0), &events);
}

static void release_before(uint64_t number) {
    while (oldest && oldest->sealed && oldest->number < number) {
        struct packet *packet = oldest;
        if (unsent == packet)
            unsent = packet->next;
        else
            in_flight -= packet->length + PACKET_COST;
        oldest = packet->next;
        newest = oldest ? newest : NULL;
        free(packet->bytes);
        free(packet);
    }
}

static void unpack(const char *packet, size_t length, const struct listener *listener) {
    const struct header *header = (const void *)packet;
    heard++;
    release_before(header->expected);
    if (length == sizeof *header)
        return;
    owed += length + PACKET_COST;
    if (header->number != expected)
        return;
    expected++;
    for (size_t at = sizeof *header; at + sizeof(struct message) <= length;) {
        const struct message *message = (const void *)(packet + at);
        at += sizeof *message + padded(message->length);
        if (at <= length)
            listener->on_message(message);
    }
}

void channel_receive(const struct listener *listener) {
    static _Alignas(8) char packet[PACKET_MAX + 1];
    for (int count = 0; circuit >= 0 && events & ~POLLOUT && count < RECEIVE_BATCH; count++) {
        ssize_t length = recv(circuit, packet, PACKET_MAX, MSG_DONTWAIT);
        if (length < 0 && errno == ECONNRESET)
            continue; /* Reported once, ahead of the packets that are still there to read. */
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (length <= 0) {
            close(circuit);
            circuit = -1;
        } else if (packet[0] == LETTER_MESSAGES && (size_t)length >= sizeof(struct header)) {
            unpack(packet, length, listener);
        } else {
            packet[length] = 0;
            listener->on_notice(packet, length);
        }
    }
}

void channel_notify(enum letter letter) {
    if (circuit >= 0)
        send(circuit, &(char){letter}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
