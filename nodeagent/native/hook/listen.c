/* Gives the job one set of TCP ports, so that a port leads to the same server from all its hosts.
 *
 * A server claims its port when it listens. bind() only looks, since programs call it to find a
 * free port, and expect the refusal from there. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ask_connector.h"
#include "output.h"

enum { PORT_TRIES = 8 };

static bool is_reached_by_loopback(int fd, const struct address *address) {
    return address->any.sa_family != AF_UNIX && address_is_loopback(address) &&
           socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP;
}

/* Servers that set SO_REUSEPORT mean to share a port, and any of them will do for a client. */
static bool is_taken_elsewhere(const char *verb, int fd, const struct address *address) {
    int outcome = ask_about(verb, address, -1);
    return outcome == PORT_IS_FOREIGN || (outcome == EADDRINUSE && !socket_option(fd, SO_REUSEPORT));
}

static bool own_address(int fd, struct address *address) {
    struct address own = {.length = sizeof own.local};
    return getsockname(fd, &own.any, &own.length) == 0 && address_copy(address, &own.any, own.length);
}

/* A socket cannot give its port back, so another socket draws one first. */
static bool bind_to_free_port(int fd, const struct address *wanted) {
    for (int tries = 0; tries < PORT_TRIES; tries++) {
        struct address drawn;
        int spare = socket(wanted->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        bool has_port = syscall(SYS_bind, spare, &wanted->any, wanted->length) == 0 &&
                        own_address(spare, &drawn);
        bool is_free = has_port && !is_taken_elsewhere("look", spare, &drawn);
        close(spare);
        if (!has_port) return false;
        if (is_free) return WRAPPED(bind)(fd, &drawn.any, drawn.length) == 0;
    }
    return false;
}

EXPORTED int bind(int fd, __CONST_SOCKADDR_ARG to, socklen_t length) {
    struct address address;
    int former = errno;
    if (address_copy(&address, to.__sockaddr__, length) && is_reached_by_loopback(fd, &address) &&
        hook_role() != ROLE_ALONE) {
        if (address_port(&address) && is_taken_elsewhere("look", fd, &address))
            return errno = EADDRINUSE, -1;
        if (!address_port(&address) && bind_to_free_port(fd, &address)) return errno = former, 0;
    }
    errno = former;
    return WRAPPED(bind)(fd, to, length);
}

EXPORTED int listen(int fd, int backlog) {
    enum role role = socket_option(fd, SO_ACCEPTCONN) ? ROLE_ALONE : hook_role();
    note_awaited_close();
    output_flush_logs(active_hook);
    int result = WRAPPED(listen)(fd, backlog), former = errno;
    struct address address;
    if (result < 0 || role == ROLE_ALONE || !own_address(fd, &address) ||
        !is_reached_by_loopback(fd, &address))
        return errno = former, result;
    if (is_taken_elsewhere("claim", fd, &address)) {
        shutdown(fd, SHUT_RD); /* It listens no more. */
        return errno = EADDRINUSE, -1;
    }
    if (role == ROLE_NODE)
        network_note_listener(active_hook->agent, active_hook->attempt, address_port(&address));
    return errno = former, 0;
}
