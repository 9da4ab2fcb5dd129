#include "handed.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

void handed_send(int connection, const void *data, size_t length, const int *fds, size_t count) {
    char control[CMSG_SPACE(HANDED_MAX * sizeof *fds)] __attribute__((aligned)) = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, length},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_SPACE(count * sizeof *fds)};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(count * sizeof *fds);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), fds, count * sizeof *fds);
    sendmsg(connection, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static ssize_t receive(int connection, void *data, size_t room, int *fds, size_t count, int flags) {
    char control[CMSG_SPACE(HANDED_MAX * sizeof *fds)] __attribute__((aligned));
    struct msghdr message = {.msg_iov = &(struct iovec){data, room},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_LEN(count * sizeof *fds)};
    ssize_t length;
    memset(fds, -1, count * sizeof *fds);
    while ((length = recvmsg(connection, &message, MSG_CMSG_CLOEXEC | flags)) < 0 && errno == EINTR)
        continue;
    const struct cmsghdr *header = length > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header)
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    return length;
}

ssize_t handed_receive(int connection, void *data, size_t room, int *fds, size_t count) {
    return receive(connection, data, room, fds, count, 0);
}

ssize_t handed_receive_now(int connection, void *data, size_t room, int *fds, size_t count) {
    return receive(connection, data, room, fds, count, MSG_DONTWAIT);
}
