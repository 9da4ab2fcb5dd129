/* One packet with descriptors, such as a namespace that is handed to those who are to enter. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum { HANDED_MAX = 3 };

/* Never waits. */
void handed_send(int connection, const void *data, size_t length, const int *fds, size_t count);

/* Returns as recv() does. The descriptors that did not come are -1. */
ssize_t handed_receive(int connection, void *data, size_t room, int *fds, size_t count);

/* The same, but it never waits. */
ssize_t handed_receive_now(int connection, void *data, size_t room, int *fds, size_t count);
