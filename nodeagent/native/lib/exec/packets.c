#include "packets.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "executable.h"

/* The directory's own name may be too long for an address. */
int packets_connect(const char *directory, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = (int)syscall(SYS_openat, AT_FDCWD, directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return -1;
    int connection = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    stpcpy(descriptor_path(address.sun_path, folder), name);
    bool has_failed = connection < 0 ||
                      TEMP_FAILURE_RETRY(syscall(SYS_connect, connection, &address, sizeof address)) < 0;
    int error = errno;
    if (has_failed && connection >= 0) syscall(SYS_close, connection);
    syscall(SYS_close, folder);
    return errno = error, has_failed ? -1 : connection;
}

void packets_send_descriptor(int connection, void *bytes, size_t length, int fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {NULL, 0, &(struct iovec){bytes, length}, 1, control, sizeof control, 0};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA((struct cmsghdr *)control), &fd, sizeof fd);
    syscall(SYS_sendmsg, connection, &message, MSG_NOSIGNAL);
}
