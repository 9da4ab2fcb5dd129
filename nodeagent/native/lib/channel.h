/* The messages between a ghost and its keeper: in order, exactly once, over circuits that break.

   A circuit is a SOCK_SEQPACKET socket to the local agent. Messages travel in numbered packets,
   which the sender keeps until they are acknowledged, and repeats on every new circuit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CHUNK = 128 << 10 }; /* The most data in one message. */

/* A packet's first byte. nodeagent/migrate/packets.py has those that agents write or read. */
enum letter {
    LETTER_MESSAGES = 'D',
    LETTER_OPEN = 'O',
    LETTER_PLACED = 'P',
    LETTER_IN_PLACE = 'H',
    LETTER_REFUSAL = 'R',
    LETTER_ENDED = 'E',
    LETTER_GONE = 'G',
    LETTER_STOPPED = 'S',
};

struct message {
    uint16_t type, stream;
    uint32_t length;
    int64_t value;
    char data[];
};

struct listener {
    void (*on_message)(const struct message *);
    void (*on_notice)(const char *packet, size_t length); /* From an agent; a NUL follows it. */
};

/* Room for a CHUNK on its way into channel_send. */
extern char channel_scratch[CHUNK];

/* Takes a new circuit in place of the last one. */
void channel_attach(int fd);
bool channel_attached(void);

/* How many packets the far end has got through. */
uint64_t channel_heard(void);

/* These queue, and never fail. Longer data becomes several messages. */
void channel_send(int type, int stream, int64_t value, const void *data, size_t length);
void channel_tell(int type, int stream, int64_t value);

/* Sends what it can, and asks waiting.h for the rest. Call it last before the wait. */
void channel_flush(void);

/* Hands over what the wait found. Detaches if the circuit has broken. */
void channel_receive(const struct listener *listener);

/* Sends a one-letter packet to the agent, if it is there. */
void channel_notify(enum letter letter);

/* realloc, but a process that is out of memory says so and exits. */
void *reallocate(void *block, size_t size);
