/* The TLS 1.3 connection on NETWORK_FD, whose two ends know each other by one shared key. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Returns once the far end has proved that it has the key, or fails the tunnel. */
void tls_shake_hands(bool is_client, const char *key, size_t length);

/* Takes in what has arrived. Returns false once the connection is over. */
bool tls_fill(void);

/* Reads from what was taken in. Gives 0 if that is used up, and -1 if it was damaged. */
ssize_t tls_read(void *bytes, size_t length);

/* Writing only queues, so that many records leave in one call. It needs room for all the bytes. */
bool tls_has_room(size_t length);
bool tls_write(const void *bytes, size_t length);

/* Sends what it can of the queue. Gives 0 if that is now empty, 1 if not, and -1 on a break. */
int tls_flush(void);
