/* The packets of a data connection, each after its length, inside the TLS connection. */
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <sys/socket.h>

#include "channel.h"
#include "tls.h"
#include "tunnel.h"

enum { PARTING_MILLISECONDS = 2000, SEND_BUFFER_BYTES = 1 << 20 };

struct frame {
    uint32_t length;
    char packet[PACKET_MAX];
};

enum progress { WAITS, CLOGGED, ENDED };

static struct frame outgoing, incoming;
static size_t received; /* Of `incoming`. */

static enum progress take_packets(int local) {
    while (tls_has_room(sizeof outgoing)) {
        ssize_t length = recv(local, outgoing.packet, PACKET_MAX, MSG_DONTWAIT);
        if (length < 0 && errno == ECONNRESET)
            continue; /* Reported once, ahead of the packets that are still there to read. */
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            return WAITS;
        outgoing.length = length;
        if (length <= 0 || !tls_write(&outgoing, sizeof outgoing.length + length))
            return ENDED;
    }
    return CLOGGED;
}

static size_t missing(void) {
    return sizeof incoming.length + (received < sizeof incoming.length ? 0 : incoming.length) -
           received;
}

static enum progress deliver_packets(int local) {
    for (;;) {
        while (missing()) {
            ssize_t length = tls_read((char *)&incoming + received, missing());
            if (length <= 0)
                return length ? ENDED : WAITS;
            received += length;
            if (received >= sizeof incoming.length && incoming.length > PACKET_MAX)
                return ENDED;
        }
        /* A hangup is left for the reader to find, behind the packets that came before it. */
        if (send(local, incoming.packet, incoming.length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
            (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM))
            return CLOGGED;
        received = 0;
    }
}

/* The agents close the far tunnel as soon as this one ends, so it waits until all has arrived. */
static void part(void) {
    for (int clogged; (clogged = tls_flush()) >= 0;) {
        if (!clogged)
            shutdown(NETWORK_FD, SHUT_WR);
        struct pollfd polls[] = {{AGENT_FD, POLLIN, 0},
                                 {NETWORK_FD, POLLIN | (clogged ? POLLOUT : 0), 0}};
        if (poll(polls, 2, PARTING_MILLISECONDS) <= 0 || polls[0].revents)
            return;
        if (polls[1].revents & ~POLLOUT && recv(NETWORK_FD, &incoming, sizeof incoming, 0) <= 0)
            return;
    }
}

void carry_packets(int local) {
    setsockopt(local, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    enum { AGENT, NETWORK, LOCAL };
    struct pollfd polls[] = {{AGENT_FD, POLLIN, 0}, {NETWORK_FD, 0, 0}, {local, 0, POLLIN}};
    enum progress inward = CLOGGED; /* Packets may have come in behind the handshake. */
    while (!polls[AGENT].revents) {
        if (polls[LOCAL].revents & ~POLLOUT && take_packets(local) == ENDED)
            return part();
        int clogged = tls_flush();
        if (inward == WAITS && polls[NETWORK].revents & ~POLLOUT)
            inward = tls_fill() ? deliver_packets(local) : ENDED;
        else if (inward == CLOGGED && polls[LOCAL].revents)
            inward = deliver_packets(local);
        if (inward == ENDED || clogged < 0 || polls[NETWORK].revents & POLLERR)
            return;
        polls[NETWORK].events = (inward == WAITS ? POLLIN : 0) | (clogged ? POLLOUT : 0);
        polls[LOCAL].events =
            (tls_has_room(sizeof outgoing) ? POLLIN : 0) | (inward == CLOGGED ? POLLOUT : 0);
        /* A hangup shows whether it is asked for or not, and must wait its turn. */
        polls[NETWORK].fd = polls[NETWORK].events ? NETWORK_FD : -1;
        polls[LOCAL].fd = polls[LOCAL].events ? local : -1;
        poll(polls, 3, -1);
    }
}
