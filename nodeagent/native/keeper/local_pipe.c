/* Joins two programs on this node whose ghosts are the only ends of one pipe (ghost/local_pipe.c).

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

struct descriptor_message {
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

static struct msghdr *wrap(struct descriptor_message *message) {
    *message = (struct descriptor_message){.vector = {&message->byte, 1}};
    message->header = (struct msghdr){.msg_iov = &message->vector,
                                     .msg_iovlen = 1,
                                     .msg_control = message->control,
                                     .msg_controllen = sizeof message->control};
    return &message->header;
}

void local_pipe_close(struct stream *stream) {
    if (stream->local_pipe >= 0)
        close(stream->local_pipe);
    stream->local_pipe = -1;
}

void local_pipe_listen(struct stream *stream) {
    if (stream->closed || launch.context.may_repeat || stream->descriptor.kind != STREAM_INPUT ||
        strncmp(stream->path, "pipe:", 5) != 0)
        return;
    struct sockaddr_un address;
    socklen_t length = address_of(&address, stream, launch.context.ghost);
    stream->local_pipe = socket(AF_UNIX, KIND, 0);
    if (bind(stream->local_pipe, (void *)&address, length) < 0 ||
        listen(stream->local_pipe, CALLERS_MAX) < 0)
        local_pipe_close(stream);
}

void local_pipe_call(struct stream *stream, int reader) {
    if (stream->local_pipe >= 0 || launch.context.may_repeat)
        return;
    struct sockaddr_un address;
    socklen_t length = address_of(&address, stream, reader);
    stream->local_pipe = socket(AF_UNIX, KIND, 0);
    if (connect(stream->local_pipe, (void *)&address, length) < 0 || !is_own_user(stream->local_pipe))
        return local_pipe_close(stream);
    channel_tell(MESSAGE_WANTED, stream->index, 0);
}

void local_pipe_hand_over(struct stream *stream) {
    struct descriptor_message message;
    struct cmsghdr *rights = CMSG_FIRSTHDR(wrap(&message));
    *rights = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &stream->ours, sizeof(int));
    bool handed = sendmsg(stream->local_pipe, &message.header, MSG_NOSIGNAL) > 0;
    local_pipe_close(stream);
    if (handed) {
        fchmod(stream->ours, S_IRUSR | S_IWUSR); /* It is a stand-in no more. */
        channel_tell(MESSAGE_EOF, stream->index, 0);
        stream_close(stream);
    }
}

static int receive_pipe(int listener) {
    int pipe = -1;
    for (int caller; pipe < 0 && (caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct descriptor_message message;
        if (is_own_user(caller) &&
            recvmsg(caller, wrap(&message), MSG_DONTWAIT | MSG_CMSG_CLOEXEC) > 0 &&
            CMSG_FIRSTHDR(&message.header))
            memcpy(&pipe, CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof pipe);
        close(caller);
    }
    return pipe;
}

/* splice moves pages from pipe to pipe, and copies nothing. */
static void pump(struct stream *stream) {
    ssize_t moved = splice(stream->local_pipe, NULL, stream->ours, NULL, BUSY_PIPE, SPLICE_F_NONBLOCK);
    if (moved == 0 || (moved < 0 && errno != EAGAIN))
        return stream_close(stream);
    if (moved > 0 && stream->sent < BUSY_STREAM && (stream->sent += moved) >= BUSY_STREAM) {
        fcntl(stream->local_pipe, F_SETPIPE_SZ, BUSY_PIPE);
        fcntl(stream->ours, F_SETPIPE_SZ, BUSY_PIPE);
    }
    /* Either the source is empty or the target is full. A reader that leaves shows as an error. */
    struct pollfd target = {stream->ours, POLLOUT, 0};
    bool full = poll(&target, 1, 0) == 0;
    if (target.revents & POLLERR)
        return stream_close(stream);
    wait_for(stream->ours, full ? POLLOUT : 0, &stream->events);
    if (!full)
        wait_for(stream->local_pipe, POLLIN, &stream->events);
}

static bool settle(struct stream *stream, bool first) {
    (void)stream, (void)first;
    return true;
}

bool local_pipe_carry_on(struct stream *stream) {
    static const struct stream_class LOCAL_PIPE_CLASS = {NULL, pump, NULL, settle};
    int pipe = stream->local_pipe < 0 ? -1 : receive_pipe(stream->local_pipe);
    if (pipe < 0)
        return false;
    local_pipe_close(stream);
    stream->local_pipe = pipe;
    stream->class = &LOCAL_PIPE_CLASS;
    fcntl(stream->ours, F_SETFL, O_NONBLOCK);
    pump(stream);
    return true;
}
