/* Carries one connection's bytes both ways. The two connectors do the same.

   In the pipes between them, each run of bytes follows its length, and the length 0 stands for the
   socket's end of file. A pipe that ends without it means that the connection broke. The socket is
   then reset, so that nobody takes a part of the bytes for all of them. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "connector.h"

enum { LONGEST_LOOK_MILLISECONDS = 1000 };

typedef uint32_t run_length;

struct buffer {
    char bytes[64 << 10];
    size_t start, end;
};

static struct buffer inward, outward;
static run_length run_left;
static bool got_end, sent_end;
static bool is_deaf; /* The socket takes no more, so what comes for it is dropped. */

static bool is_empty(const struct buffer *buffer) { return buffer->start == buffer->end; }

/* It holds also if this process is killed. */
static void reset_at_close(int socket, bool resets) {
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){resets, 0}, sizeof(struct linger));
}

/* Returns false if the socket is full. */
static bool deliver(int socket) {
    for (size_t held; (held = inward.end - inward.start) >= (run_left ? 1 : sizeof run_left);) {
        const char *next = inward.bytes + inward.start;
        if (!run_left) {
            memcpy(&run_left, next, sizeof run_left);
            inward.start += sizeof run_left;
            if ((got_end = !run_left)) {
                reset_at_close(socket, false);
                shutdown(socket, SHUT_WR);
            }
            continue;
        }
        size_t wanted = held < run_left ? held : run_left;
        ssize_t length = is_deaf ? -1 : send(socket, next, wanted, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (length < 0 && !is_deaf && errno == EAGAIN)
            return false;
        is_deaf = length < 0;
        inward.start += is_deaf ? wanted : (size_t)length;
        run_left -= is_deaf ? wanted : (size_t)length;
    }
    return true;
}

/* Returns false at the pipe's end. */
static bool read_other(int pipe) {
    memmove(inward.bytes, inward.bytes + inward.start, inward.end -= inward.start);
    inward.start = 0;
    ssize_t length = read(pipe, inward.bytes + inward.end, sizeof inward.bytes - inward.end);
    inward.end += length > 0 ? length : 0;
    return length > 0;
}

/* Returns false if the connection was reset. A descriptor cannot go to another host, so one that
   is passed breaks the connection too. */
static bool read_socket(int socket) {
    struct iovec room = {outward.bytes + sizeof(run_length), sizeof outward.bytes - sizeof(run_length)};
    struct msghdr message = {.msg_iov = &room, .msg_iovlen = 1};
    ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT);
    if (length < 0 || message.msg_flags & MSG_CTRUNC)
        return length < 0 && errno == EAGAIN;
    memcpy(outward.bytes, &(run_length){length}, sizeof(run_length));
    outward.start = 0;
    outward.end = sizeof(run_length) + length;
    sent_end = !length;
    return true;
}

/* The other side may have stopped reading while its own last bytes are still on their way. */
static void write_other(int pipe) {
    ssize_t length = write(pipe, outward.bytes + outward.start, outward.end - outward.start);
    if (length >= 0 || errno != EAGAIN)
        outward.start = length < 0 ? outward.end : outward.start + length;
}

void carry(int socket, int from_other, int to_other, bool is_joined) {
    bool is_tcp = setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0;
    reset_at_close(socket, true);
    fcntl(to_other, F_SETFL, O_NONBLOCK);
    for (int pause = 1;;) {
        bool is_full = !deliver(socket);
        /* TCP does not tell a program that has closed its socket from one that has only said all. */
        bool may_be_closed = sent_end && is_joined && is_tcp && !is_deaf;
        is_deaf |= may_be_closed && !peer_is_open(socket);
        if (sent_end && is_empty(&outward) && (got_end || is_deaf))
            return;
        short events = (is_empty(&outward) && !sent_end ? POLLIN : 0) | (is_full ? POLLOUT : 0);
        struct pollfd ready[] = {{events || !is_deaf ? socket : -1, events, 0},
                                 {is_full ? -1 : from_other, POLLIN, 0},
                                 {is_empty(&outward) ? -1 : to_other, POLLOUT, 0}};
        if (!poll(ready, sizeof ready / sizeof *ready, may_be_closed ? pause : -1))
            pause = pause < LONGEST_LOOK_MILLISECONDS ? 2 * pause : pause;
        is_deaf |= ready[0].revents & (POLLHUP | POLLERR);
        if (events & POLLIN && ready[0].revents & ~POLLOUT && !read_socket(socket))
            return;
        if (!is_empty(&outward))
            write_other(to_other);
        if (ready[1].revents && !read_other(from_other))
            return;
    }
}
