/* Reads a socket on which a program may also have sent open files, which cannot travel. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* Like recv, and never waits. Sets `*had_files` if any came with the bytes. */
static inline ssize_t socket_bytes(int fd, char *bytes, size_t most, int flags, bool *had_files) {
    struct msghdr header = {.msg_iov = &(struct iovec){bytes, most}, .msg_iovlen = 1};
    ssize_t length = recvmsg(fd, &header, flags | MSG_DONTWAIT);
    *had_files |= length > 0 && header.msg_flags & MSG_CTRUNC;
    return length;
}
