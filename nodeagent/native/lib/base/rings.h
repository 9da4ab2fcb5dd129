/* Two ring buffers in shared memory, one for each direction between a tunnel and one other process.

   Bytes pass with no system call. A SOCK_SEQPACKET socket beside the memory wakes a side that has
   said what it waits for, and shows when the other side has gone. What that side had written can
   still be read then. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RING_BYTES = 1 << 20 };

struct rings {
    struct ring *in, *out; /* NULL while it is closed. */
    char *memory, *in_bytes, *out_bytes;
    uint64_t read, written, rested;
    int socket;
};

/* Returns a descriptor of new memory, or -1. */
int rings_make(void);

/* Takes the socket over, but not `memory`. If it fails, both are still the caller's. */
bool rings_open(struct rings *rings, int memory, int socket, bool is_tunnel);
void rings_close(struct rings *rings); /* It need not be open. */

/* These give all that there is, in one piece. */
size_t rings_readable(const struct rings *rings, const char **bytes);
size_t rings_writable(const struct rings *rings, char **bytes);
void rings_consume(struct rings *rings, size_t length);
void rings_produce(struct rings *rings, size_t length);

/* Wakes the other side if it now has what it waits for. */
void rings_notify(struct rings *rings);

/* Asks to be woken when so many bytes can be read, or written; 0 asks for neither. Returns false if
   that is so already. Otherwise poll the socket for input. */
bool rings_await(struct rings *rings, size_t readable, size_t writable);

/* Call after that poll, with what it found. Returns false if the other side has gone. */
bool rings_woken(struct rings *rings, short events);

/* Gives back the memory of what has been written, if all of it has been read. */
void rings_rest(struct rings *rings);
