#include "address.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The hook wraps libc's socket functions, so this file makes the system calls itself. */

static const char DIGITS[] = "0123456789abcdef";

bool address_copy(struct address *copy, const struct sockaddr *address, socklen_t length) {
    if (!address || length <= sizeof(sa_family_t)) return false;
    bool is_local = address->sa_family == AF_UNIX && length <= sizeof copy->local;
    socklen_t needed = is_local                         ? length
                       : address->sa_family == AF_INET  ? sizeof copy->v4
                       : address->sa_family == AF_INET6 ? sizeof copy->v6
                                                        : 0;
    if (!needed || length < needed) return false;
    *copy = (struct address){.bytes = {0}, .length = needed};
    memcpy(copy->bytes, address, needed);
    return true;
}

void address_to_hex(const struct address *address, char hex[ADDRESS_HEX_SIZE]) {
    for (socklen_t i = 0; i < address->length; i++) {
        *hex++ = DIGITS[address->bytes[i] >> 4];
        *hex++ = DIGITS[address->bytes[i] & 15];
    }
    *hex = '\0';
}

bool address_from_hex(struct address *address, const char *hex) {
    struct address read = {.bytes = {0}};
    size_t digits = strspn(hex, DIGITS);
    if (hex[digits] || digits >= ADDRESS_HEX_SIZE) return false;
    for (size_t i = 0; i < digits; i++)
        read.bytes[i / 2] = read.bytes[i / 2] << 4 | (strchr(DIGITS, hex[i]) - DIGITS);
    return address_copy(address, &read.any, digits / 2);
}

int address_port(const struct address *address) { return ntohs(address->v4.sin_port); }

/* NULL for an address that is truly IPv6's. */
static in_addr_t *ipv4_in(struct address *address) {
    if (address->any.sa_family == AF_INET) return &address->v4.sin_addr.s_addr;
    return IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr) ? &address->v6.sin6_addr.s6_addr32[3] : NULL;
}

static bool is_in_loopback_net(in_addr_t v4) { return ntohl(v4) >> 24 == IN_LOOPBACKNET; }

bool address_is_loopback(const struct address *address) {
    struct address copy = *address;
    const in_addr_t *v4 = ipv4_in(&copy);
    if (v4) return *v4 == INADDR_ANY || is_in_loopback_net(*v4);
    return IN6_IS_ADDR_LOOPBACK(&copy.v6.sin6_addr) || IN6_IS_ADDR_UNSPECIFIED(&copy.v6.sin6_addr);
}

bool address_is_this_hosts(const struct address *address) {
    if (address_is_loopback(address)) return true;
    struct address any_port = *address;
    any_port.v4.sin_port = 0;
    int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool binds = syscall(SYS_bind, fd, &any_port.any, any_port.length) == 0;
    close(fd);
    return binds;
}

struct address address_on_loopback(const struct address *address) {
    struct address near = *address;
    in_addr_t *v4 = ipv4_in(&near);
    if (!v4)
        near.v6 = (struct sockaddr_in6){AF_INET6, near.v6.sin6_port, 0, IN6ADDR_LOOPBACK_INIT, 0};
    else if (!is_in_loopback_net(*v4))
        *v4 = htonl(INADDR_LOOPBACK);
    return near;
}

static void describe_end(struct address address, __be32 host[4], __be16 *port) {
    const in_addr_t *v4 = ipv4_in(&address);
    if (v4) *host = *v4;
    else memcpy(host, &address.v6.sin6_addr, sizeof address.v6.sin6_addr);
    *port = address.v4.sin_port;
}

/* The kernel looks the socket up as it would for a packet between the two addresses. */
static bool find_socket(int protocol, struct address own, struct address peer,
                        struct inet_diag_msg *found) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
                 {ipv4_in(&own) ? AF_INET : AF_INET6, protocol, 0, 0, ~0U,
                  {.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct inet_diag_sockid *id = &request.body.id;
    bool is_swapped = protocol == IPPROTO_UDP; /* Its lookup takes the packet's point of view. */
    describe_end(is_swapped ? peer : own, id->idiag_src, &id->idiag_sport);
    describe_end(is_swapped ? own : peer, id->idiag_dst, &id->idiag_dport);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    bool exists = write(fd, &request, sizeof request) > 0 &&
                  read(fd, &reply, sizeof reply) == sizeof reply &&
                  reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(fd);
    if (exists) *found = reply.body;
    return exists;
}

enum holder address_holder(const struct address *address, int protocol) {
    struct address own = address_is_loopback(address) ? address_on_loopback(address) : *address;
    struct address peer = own;
    peer.v4.sin_port = 0;
    struct inet_diag_msg found;
    if (!find_socket(protocol, own, peer, &found)) return HOLDER_NONE;
    /* fakeroot wraps geteuid. */
    return found.idiag_uid == (uid_t)syscall(SYS_geteuid) ? HOLDER_THIS_USER : HOLDER_OTHER_USER;
}

bool peer_is_open(int connection) {
    struct address ours = {.length = sizeof ours.v6}, theirs = ours;
    struct inet_diag_msg found;
    return syscall(SYS_getsockname, connection, &ours.any, &ours.length) == 0 &&
           syscall(SYS_getpeername, connection, &theirs.any, &theirs.length) == 0 &&
           find_socket(IPPROTO_TCP, theirs, ours, &found) && found.idiag_inode;
}
