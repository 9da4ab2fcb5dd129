/* Takes a stream connection to the host of the job on which the script would have found its server.
 *
 * The program keeps its own socket, with its options and its place in any epoll set. A connector
 * connects that to itself, and carries the bytes. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abstract_names.h"
#include "ask_connector.h"
#include "datagrams.h"
#include "output.h"

/* A firewall that drops packets gives no error, so a node's own try gets only this head start. */
enum { HEAD_START_MILLISECONDS = 250, PEERS_KEPT = 256, ROUTES_KEPT = 256 };

/* What the latest carried sockets were meant to reach. FTP, for one, dials its peer again. */
static struct peer {
    uint64_t cookie;
    struct address address;
} peers[PEERS_KEPT];
static unsigned peer_count;

/* How this process last reached an address. Threads may race here: a wrong entry only costs time. */
enum way { WAY_UNKNOWN, WAY_DIRECT, WAY_MASTER };
static struct route {
    uint32_t hash;
    enum way way;
} routes[ROUTES_KEPT];

/* These give 0 or an errno. */
static int connect_here(int fd, const struct address *address) {
    return WRAPPED(connect)(fd, &address->any, address->length) < 0 ? errno : 0;
}

static int connect_elsewhere(int fd, const struct address *address) {
    int outcome = ask_about("connect", address, fd);
    if (!outcome) {
        unsigned place = __atomic_fetch_add(&peer_count, 1, __ATOMIC_RELAXED) % PEERS_KEPT;
        peers[place] = (struct peer){socket_option(fd, SO_COOKIE), *address};
    }
    return outcome;
}

static bool is_another_users(const struct address *address) {
    struct stat status;
    if (!*address->local.sun_path) return abstract_name_is_foreign(address);
    return stat(address->local.sun_path, &status) == 0 && status.st_uid != (uid_t)syscall(SYS_geteuid);
}

/* A node may have a service of its own at the same path, such as a database under /run. The script
 * would not have reached that, even if the master has none. */
static int connect_by_path(int fd, const struct address *address, enum role role) {
    if (network_is_hosts_own(active_hook, address->local.sun_path)) return connect_here(fd, address);
    if (role == ROLE_NODE && is_another_users(address)) {
        int outcome = connect_elsewhere(fd, address);
        return outcome < 0 ? ECONNREFUSED : outcome;
    }
    int error = connect_here(fd, address);
    if (error != ECONNREFUSED && error != ENOENT && (error != EACCES || role != ROLE_NODE))
        return error;
    int outcome = connect_elsewhere(fd, address);
    return outcome < 0 ? error : outcome;
}

static int connect_on_master(int fd, const struct address *address) {
    bool may_have_moved = address_is_this_hosts(address) && !address_holder(address, IPPROTO_TCP);
    return may_have_moved && !connect_elsewhere(fd, address) ? 0 : connect_here(fd, address);
}

/* What else listens on a node is not there for the script, so it must not get the job's bytes. */
static int connect_to_loopback(int fd, const struct address *address) {
    enum listener listener =
        network_listener(active_hook->agent, active_hook->attempt, address, IPPROTO_TCP);
    int outcome = listener == LISTENER_OURS ? CONNECT_HERE : connect_elsewhere(fd, address);
    if (!outcome) return 0;
    return outcome == CONNECT_HERE || listener == LISTENER_NONE ? connect_here(fd, address) : ECONNREFUSED;
}

/* Starts the node's own try. If that is not settled soon, it goes on, and this gives EINPROGRESS. */
static int try_own_route(int fd, const struct address *address, int flags) {
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    int error = connect_here(fd, address);
    struct pollfd socket = {fd, POLLOUT, 0};
    if (error == EINPROGRESS && poll(&socket, 1, HEAD_START_MILLISECONDS) > 0)
        error = connect_here(fd, address); /* The second call gives the first one's result. */
    fcntl(fd, F_SETFL, flags);
    return error;
}

static bool is_lack_of_route(int error) {
    return error == EINPROGRESS || error == ENETUNREACH || error == EHOSTUNREACH ||
           error == ECONNREFUSED || error == EADDRNOTAVAIL || error == EACCES || error == EPERM;
}

static int connect_to_outside(int fd, const struct address *address) {
    uint32_t hash = hash_of_bytes(address->bytes, address->length);
    struct route *route = &routes[hash % ROUTES_KEPT];
    enum way way = route->hash == hash ? route->way : WAY_UNKNOWN;
    bool is_link_local = address->any.sa_family == AF_INET6 && address->v6.sin6_scope_id;
    if (way == WAY_DIRECT || is_link_local) return connect_here(fd, address);
    if (way == WAY_MASTER && !connect_elsewhere(fd, address)) return 0;
    int flags = fcntl(fd, F_GETFL), error = try_own_route(fd, address, flags);
    int outcome = is_lack_of_route(error) ? connect_elsewhere(fd, address) : NO_ANSWER;
    if (!error || outcome == CONNECT_HERE || !outcome)
        *route = (struct route){hash, outcome ? WAY_DIRECT : WAY_MASTER};
    if (error != EINPROGRESS || !outcome) return outcome < 0 ? error : outcome;
    if (outcome != ECONNREFUSED) return flags & O_NONBLOCK ? EINPROGRESS : connect_here(fd, address);
    connect_here(fd, &(struct address){.any = {AF_UNSPEC}, sizeof(struct sockaddr)});
    return outcome;
}

/* Some programs call connect() again to learn how the first call has ended. */
static bool is_new_tcp_socket(int fd) {
    unsigned char state; /* struct tcp_info starts with it. */
    struct pollfd socket = {fd, 0, 0};
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &(socklen_t){sizeof state}) == 0 &&
           state == TCP_CLOSE && poll(&socket, 1, 0) >= 0 && !(socket.revents & POLLERR);
}

static int connect_in_job(int fd, const struct address *address, enum role role) {
    int type = socket_option(fd, SO_TYPE);
    if (socket_option(fd, SO_DOMAIN) != address->any.sa_family) return connect_here(fd, address);
    if (address->any.sa_family == AF_UNIX)
        return type == SOCK_STREAM ? connect_by_path(fd, address, role) : connect_here(fd, address);
    if (type == SOCK_DGRAM) return datagram_objection(fd, address) ?: connect_here(fd, address);
    if (type != SOCK_STREAM || !is_new_tcp_socket(fd)) return connect_here(fd, address);
    if (role == ROLE_MASTER) return connect_on_master(fd, address);
    return (address_is_loopback(address) ? connect_to_loopback : connect_to_outside)(fd, address);
}

EXPORTED int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t length) {
    struct address address;
    enum role role = hook_role();
    if (role == ROLE_ALONE || !address_copy(&address, to.__sockaddr__, length))
        return WRAPPED(connect)(fd, to, length);
    note_awaited_close();
    output_flush_logs(active_hook);
    int former = errno, error = connect_in_job(fd, &address, role);
    errno = error ?: former;
    return error ? -1 : 0;
}

EXPORTED int getpeername(int fd, __SOCKADDR_ARG name, socklen_t *length) {
    socklen_t room = peer_count && length ? *length : 0;
    int result = (int)syscall(SYS_getpeername, fd, name.__sockaddr__, length);
    uint64_t cookie = result == 0 && room ? socket_option(fd, SO_COOKIE) : 0;
    for (const struct peer *peer = peers; cookie && peer < peers + PEERS_KEPT; peer++) {
        if (peer->cookie != cookie) continue;
        *length = peer->address.length;
        memcpy(name.__sockaddr__, peer->address.bytes, room < *length ? room : *length);
    }
    return result;
}
