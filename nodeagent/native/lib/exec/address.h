/* Socket addresses, and what the kernel says is behind one on this host. */
#pragma once
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        unsigned char bytes[sizeof(struct sockaddr_un) + 1]; /* A path may lack its NUL. */
    };
    socklen_t length;
};

/* False if it is missing, has a bad length, or is of a family other than these three. */
bool address_copy(struct address *copy, const struct sockaddr *address, socklen_t length);

enum { ADDRESS_HEX_SIZE = 2 * sizeof(struct sockaddr_un) + 1 };
void address_to_hex(const struct address *address, char hex[ADDRESS_HEX_SIZE]);
bool address_from_hex(struct address *address, const char *hex);

/* The rest is for IP addresses. */
int address_port(const struct address *address);

/* The wildcard counts too, since a connection to it goes to loopback. */
bool address_is_loopback(const struct address *address);
bool address_is_this_hosts(const struct address *address);

/* Itself if it is a loopback address, or else the usual one of its family, with the same port. */
struct address address_on_loopback(const struct address *address);

enum holder { HOLDER_NONE, HOLDER_THIS_USER, HOLDER_OTHER_USER };

/* Whose socket would get a connection (IPPROTO_TCP) or a datagram (IPPROTO_UDP) for the address. */
enum holder address_holder(const struct address *address, int protocol);

/* Whether a process on this host still has the other end of this TCP connection open. */
bool peer_is_open(int connection);
