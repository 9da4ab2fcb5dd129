/* Joins two programs on this node whose ghosts are the only ends of one pipe (ghost/pairing.c).

   The reader's keeper listens under the pipe's name. The writer's keeper calls, stops reading, and
   waits until its ghost has written all that it was sent. Then it hands its own pipe over and
   reports an EOF. That EOF travels behind the last byte, and at it the reader's keeper carries on
   from the pipe that it was handed. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "launch.h"
#include "stream.h"
#include "waiting.h"

enum { CALLERS_MAX = 8, KIND = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK };

struct parcel {
    struct msghdr header;
    struct iovec vector;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static socklen_t address_of(struct sockaddr_un *address, const struct stream *stream, int reader) {
    const struct identity *pipe = &stream->descriptor.identity;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = sprintf(address->sun_path + 1, "bpspool-pipe-%.36s-%" PRIu64 "-%d", pipe->boot,
                         (uint64_t)pipe->inode, reader);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static bool is_own_user(int connection) {
    struct ucred peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           peer.uid == geteuid();
}

static struct msghdr *wrap(struct parcel *parcel) {
    *parcel = (struct parcel){.vector = {&parcel->byte, 1}};
    parcel->header = (struct msghdr){.msg_iov = &parcel->vector,
                                     .msg_iovlen = 1,
                                     .msg_control = parcel->control,
                                     .msg_controllen = sizeof parcel->control};
    return &parcel->header;
}

void bridge_close(struct stream *stream) {
    if (stream->bridge >= 0)
        close(stream->bridge);
    stream->bridge = -1;
}

void bridge_listen(struct stream *stream) {
    if (stream->closed || stream->descriptor.kind != STREAM_INPUT ||
        strncmp(stream->path, "pipe:", 5) != 0)
        return;
    struct sockaddr_un address;
    socklen_t length = address_of(&address, stream, launch.context.ghost);
    stream->bridge = socket(AF_UNIX, KIND, 0);
    if (bind(stream->bridge, (void *)&address, length) < 0 ||
        listen(stream->bridge, CALLERS_MAX) < 0)
        bridge_close(stream);
}

void bridge_call(struct stream *stream, int reader) {
    if (stream->bridge >= 0)
        return;
    struct sockaddr_un address;
    socklen_t length = address_of(&address, stream, reader);
    stream->bridge = socket(AF_UNIX, KIND, 0);
    if (connect(stream->bridge, (void *)&address, length) < 0 || !is_own_user(stream->bridge))
        return bridge_close(stream);
    channel_tell(MESSAGE_WANTED, stream->index, 0);
}

void bridge_hand_over(struct stream *stream) {
    struct parcel parcel;
    struct cmsghdr *rights = CMSG_FIRSTHDR(wrap(&parcel));
    *rights = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &stream->ours, sizeof(int));
    bool handed = sendmsg(stream->bridge, &parcel.header, MSG_NOSIGNAL) > 0;
    bridge_close(stream);
    if (handed) {
        channel_tell(MESSAGE_EOF, stream->index, 0);
        stream_close(stream);
    }
}

static int receive_pipe(int listener) {
    int pipe = -1;
    for (int caller; pipe < 0 && (caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct parcel parcel;
        if (is_own_user(caller) &&
            recvmsg(caller, wrap(&parcel), MSG_DONTWAIT | MSG_CMSG_CLOEXEC) > 0 &&
            CMSG_FIRSTHDR(&parcel.header))
            memcpy(&pipe, CMSG_DATA(CMSG_FIRSTHDR(&parcel.header)), sizeof pipe);
        close(caller);
    }
    return pipe;
}

/* splice moves pages from pipe to pipe, and copies nothing. */
static void pump(struct stream *stream) {
    ssize_t moved = splice(stream->bridge, NULL, stream->ours, NULL, BUSY_PIPE, SPLICE_F_NONBLOCK);
    if (moved == 0 || (moved < 0 && errno != EAGAIN))
        return stream_close(stream);
    if (moved > 0 && stream->sent < BUSY_STREAM && (stream->sent += moved) >= BUSY_STREAM) {
        fcntl(stream->bridge, F_SETPIPE_SZ, BUSY_PIPE);
        fcntl(stream->ours, F_SETPIPE_SZ, BUSY_PIPE);
    }
    /* Either the source is empty or the target is full. A reader that leaves shows as an error. */
    struct pollfd target = {stream->ours, POLLOUT, 0};
    bool full = poll(&target, 1, 0) == 0;
    if (target.revents & POLLERR)
        return stream_close(stream);
    wait_for(stream->ours, full ? POLLOUT : 0, &stream->events);
    if (!full)
        wait_for(stream->bridge, POLLIN, &stream->events);
}

static bool settle(struct stream *stream, bool first) {
    (void)stream, (void)first;
    return true;
}

bool bridge_carry_on(struct stream *stream) {
    static const struct stream_class BRIDGE_CLASS = {NULL, pump, NULL, settle};
    int pipe = stream->bridge < 0 ? -1 : receive_pipe(stream->bridge);
    if (pipe < 0)
        return false;
    bridge_close(stream);
    stream->bridge = pipe;
    stream->class = &BRIDGE_CLASS;
    fcntl(stream->ours, F_SETFL, O_NONBLOCK);
    pump(stream);
    return true;
}
