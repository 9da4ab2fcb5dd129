/* Asks the agent for an attached step. The answer is its record and the bell, or a refusal. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "warden.h"

enum { PATIENCE_SECONDS = 45, RETRY_MICROSECONDS = 50000 };

static _Noreturn void refuse(const char *attempt, const char *cause) {
    dprintf(2, "bpspool: cannot start attempt %s: %s\n", attempt, cause);
    _exit(REFUSED);
}

/* Through the directory's descriptor, since its path may be too long for a socket's address. */
static int dial(int directory, const char *attempt) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/attach.sock", directory);
    int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(link, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(link, attempt, strlen(attempt), MSG_NOSIGNAL) > 0)
        return link;
    close(link);
    return -1;
}

/* Returns -1 if the agent went away. */
static int receive_record(int link, const char *attempt, int *bell) {
    int fds[2];
    char text[512] = "";
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fds)];
    } control;
    struct msghdr message = {
        .msg_iov = &(struct iovec){text, sizeof text - 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    if (recvmsg(link, &message, MSG_CMSG_CLOEXEC) <= 0)
        return -1;
    if (message.msg_flags & MSG_CTRUNC)
        refuse(attempt, strerror(EMFILE));
    if (!CMSG_FIRSTHDR(&message))
        refuse(attempt, text);
    memcpy(fds, CMSG_DATA(&control.header), sizeof fds);
    *bell = control.header.cmsg_len == CMSG_LEN(sizeof fds) ? fds[1] : -1;
    return fds[0];
}

int attach(const char *agent_directory, const char *attempt, pid_t client, int *bell) {
    int directory = open(agent_directory, O_PATH | O_DIRECTORY | O_CLOEXEC), link = -1, fd = -1;
    if (directory < 0)
        refuse(attempt, "the master's agent is not on this host; run this command on the master");
    for (time_t start = time(NULL); fd < 0;) {
        if (getppid() != client)
            _exit(REFUSED);
        if (time(NULL) - start > PATIENCE_SECONDS)
            refuse(attempt, "the master's agent does not answer; see `bpspool status`");
        if (link < 0 && (link = dial(directory, attempt)) < 0) {
            usleep(RETRY_MICROSECONDS);
        } else if (poll(&(struct pollfd){link, POLLIN, 0}, 1, 200) > 0) {
            fd = receive_record(link, attempt, bell);
            close(link);
            link = -1;
        }
    }
    close(directory);
    return fd;
}
