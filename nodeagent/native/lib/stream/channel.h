/* The messages between a ghost and its keeper: in order, exactly once, over connections that break.

   A data connection is a SOCK_SEQPACKET socket, whose packets the agents carry and never read. A
   tunnel at its far end hands over rings (rings.h), and the packets then go through those.
   The sender keeps each packet until it is acknowledged, and repeats it on every new connection. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CHUNK = 128 << 10 }; /* The most data in one message. */
enum { PACKET_MAX = CHUNK + 4096 };

struct message {
    uint16_t type, stream;
    uint32_t length;
    int64_t value;
    char data[];
};

/* Room for a CHUNK on its way into channel_send. */
extern char channel_scratch[CHUNK];

/* Takes a new connection in place of the last one. */
void channel_attach(int fd);
bool channel_attached(void);

/* A tunnel has a second pair of rings, for a view's end. Each such pair goes out on this socket. */
void channel_pass_rings_to(int socket);

/* From now on the kernel sends this signal when a packet comes or the connection breaks; 0 ends
   that. Returns false if there is something to receive already. */
bool channel_signal_on_input(int signal);

/* Closes the connection and forgets all that was sent, to begin again with another far end. */
void channel_reset(void);

/* These queue, and never fail. Longer data becomes several messages. */
void channel_send(int type, int stream, int64_t value, const void *data, size_t length);
void channel_tell(int type, int stream, int64_t value);

/* Room for up to a CHUNK, which is not copied if it is the data of the very next channel_send. */
char *channel_room(size_t length);

/* Sends what it can, and asks waiting.h for the rest. Call it last before the wait. */
void channel_flush(void);

/* Hands over what the wait found. Detaches if the connection has broken. */
void channel_receive(void (*on_message)(const struct message *));

/* Gives back the memory that a busy time has taken. */
void channel_rest(void);

/* realloc, but a process that is out of memory says so and exits. */
void *reallocate(void *block, size_t size);
