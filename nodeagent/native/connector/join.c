/* Connects the program's socket to this process, through a listener that lasts a moment. */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"

/* A Unix socket with no name is given an abstract one. A host may have no IPv6 loopback. */
static int listen_nearby(int family, struct address *at) {
    int fd = socket(family, SOCK_STREAM, 0);
    *at = (struct address){.local = {family}, family == AF_UNIX ? sizeof(sa_family_t) : sizeof at->v6};
    if (family != AF_UNIX)
        *at = address_on_loopback(at);
    bool bound = bind(fd, &at->any, at->length) == 0 ||
                 (family == AF_INET6 && inet_pton(family, "::ffff:127.0.0.1", &at->v6.sin6_addr) &&
                  bind(fd, &at->any, at->length) == 0);
    at->length = sizeof at->local;
    return bound && !listen(fd, SOMAXCONN) && !getsockname(fd, &at->any, &at->length) ? fd : -1;
}

/* Any user could reach the listener, so all but the program's own socket are turned away. */
static bool is_programs_socket(int accepted, int family) {
    struct ucred caller;
    struct address theirs = {.length = sizeof theirs.local}, ours = theirs;
    if (family == AF_UNIX)
        return !getsockopt(accepted, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller}) &&
               caller.pid == getpid();
    return !getpeername(accepted, &theirs.any, &theirs.length) &&
           !getsockname(STDIN_FILENO, &ours.any, &ours.length) &&
           !memcmp(&theirs.any, &ours.any, ours.length);
}

int join_program(int family) {
    struct address at;
    int listener = listen_nearby(family, &at), accepted = -1;
    if (family != AF_UNIX) /* This gives up the node's own try, and fails if there was none. */
        (void)!connect(STDIN_FILENO, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    if (listener < 0 || (connect(STDIN_FILENO, &at.any, at.length) < 0 && errno != EINPROGRESS))
        return -1;
    do {
        close(accepted);
        if (poll(&(struct pollfd){listener, POLLIN, 0}, 1, ANSWER_MILLISECONDS) < 1)
            return -1;
        accepted = accept(listener, NULL, NULL);
    } while (!is_programs_socket(accepted, family));
    close(listener);
    return accepted;
}
