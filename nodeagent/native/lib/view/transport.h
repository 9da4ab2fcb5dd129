/* The byte stream between a view's client and its server, which neither loses nor reorders.

   It has two ways. Standard input and output lead through a ghost and a keeper, and outlast any
   outage. Whenever those two have a direct connection, they hand each end a tunnel's rings
   (rings.h), which lead past them, and may break. So each piece has its position in the stream, and
   is kept until it is acknowledged. A sender that changes ways repeats what it has kept, and the
   receiver drops what it already has. */
#pragma once

#include <poll.h>
#include <stdbool.h>

#include "containers.h"

/* It comes before each piece. */
struct transport_frame {
    uint64_t position, length;
    uint64_t acknowledged; /* The bytes that have come the other way. */
};

enum { TRANSPORT_POLLS = 4 };

/* Call before anything is opened. Rings come on that descriptor, if it is a socket. */
void transport_begin(int rings_fd);

/* Only queues. */
void transport_add(const void *bytes, size_t length);
size_t transport_unsent(void);

/* Sends what it can, and fills the polls. Returns false if the poll must not sleep. */
bool transport_prepare(struct pollfd polls[TRANSPORT_POLLS]);

/* After that poll: adds what has come to `input`. Returns false once the far end has gone. */
bool transport_receive(const struct pollfd polls[TRANSPORT_POLLS], struct buffer *input);

/* Waits until all that is queued has left, or the far end has gone. */
void transport_flush(void);

/* Gives back the memory that a busy time has taken. */
void transport_rest(void);
