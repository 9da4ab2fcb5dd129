/* Sockets for packets, by raw calls: libc's are cancellation points, and the hook wraps some. */
#pragma once
#include <stddef.h>

/* `name` starts with a slash. Gives the socket, or -1 and errno. */
int packets_connect(const char *directory, const char *name);

void packets_send_descriptor(int connection, void *bytes, size_t length, int fd);
