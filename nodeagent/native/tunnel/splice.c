/* Joins two nodes' connections. Their TLS runs from end to end, and the kernel moves the bytes. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tunnel.h"

enum { PIPE_BYTES = 256 << 10 };

struct direction {
    int source, target, pipe[2];
    ssize_t held;
    bool ended;
};

static bool pass_on(struct direction *way) {
    while (!way->ended) {
        bool fills = !way->held;
        ssize_t moved =
            fills ? splice(way->source, NULL, way->pipe[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK)
                  : splice(way->pipe[0], NULL, way->target, NULL, way->held, SPLICE_F_NONBLOCK);
        if (moved < 0)
            return errno == EAGAIN || errno == EINTR;
        way->held += fills ? moved : -moved;
        way->ended = !moved;
        if (way->ended)
            shutdown(way->target, SHUT_WR);
        if (!way->held)
            break;
    }
    return true;
}

static struct pollfd awaited(const struct direction *way) {
    return way->held ? (struct pollfd){way->target, POLLOUT, 0}
                     : (struct pollfd){way->ended ? -1 : way->source, POLLIN, 0};
}

void splice_connections(void) {
    struct direction ways[] = {{.source = NETWORK_FD, .target = SECOND_NETWORK_FD},
                               {.source = SECOND_NETWORK_FD, .target = NETWORK_FD}};
    for (int i = 0; i < 2; i++) {
        if (pipe(ways[i].pipe) < 0)
            tunnel_fail("cannot open a pipe", strerror(errno));
        fcntl(ways[i].pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
    }
    while (!ways[0].ended || !ways[1].ended) {
        struct pollfd polls[] = {awaited(&ways[0]), awaited(&ways[1]), {AGENT_FD, POLLIN, 0}};
        poll(polls, 3, -1);
        for (int i = 0; i < 2; i++)
            if (polls[2].revents || (polls[i].revents && !pass_on(&ways[i])))
                return;
    }
}
