/* One end of a socket pair, which is two streams: an input, and the output that answers it.

   Both are carried as pipes are (pipes.c), over one socket pair on this node. The keeper holds the
   program's end too, to count what is unread, and so does not notice when the program closes it.
   So it looks now and then, and lets go once the program no longer has it where it got it. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch.h"
#include "pipe_pages.h"
#include "stream.h"
#include "waiting.h"

static const double UNREAD_LOOK_SECONDS = 0.1, HOLDER_LOOK_SECONDS = 0.5;

struct socket_pair {
    int reads;  /* An epoll that tells when the program has read. */
    int counter; /* The program's end, until the keeper lets go of it; then -1. */
    short events;
    double next_look;
};

static bool open_input(struct stream *stream) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    stream->pair = reallocate(NULL, sizeof *stream->pair);
    *stream->pair = (struct socket_pair){.reads = epoll_create1(EPOLL_CLOEXEC), .counter = ends[1]};
    stream->ours = stream->sink.fd = ends[0];
    stream->unread_fd = ends[1];
    stream->theirs = fcntl(ends[1], F_DUPFD_CLOEXEC, 0);
    fcntl(ends[1], F_SETFL, stream->descriptor.flags & O_NONBLOCK);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    struct epoll_event room = {.events = EPOLLOUT | EPOLLET};
    return epoll_ctl(stream->pair->reads, EPOLL_CTL_ADD, ends[0], &room) == 0;
}

static bool open_output(struct stream *stream) {
    const struct stream *input = &streams[stream->descriptor.answers % stream_count];
    stream->pair = input->pair;
    stream->ours = fcntl(input->ours, F_DUPFD_CLOEXEC, 0);
    return stream->pair && stream->ours >= 0;
}

static bool program_has_it(const struct stream *input) {
    struct stat ours, theirs;
    fstat(input->pair->counter, &ours);
    for (size_t i = 0; i < input->count; i++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", launch.pid, input->numbers[i]);
        if (stat(path, &theirs) == 0 && theirs.st_ino == ours.st_ino && theirs.st_dev == ours.st_dev)
            return true;
    }
    return false;
}

static void let_go_when_due(struct stream *input) {
    struct socket_pair *pair = input->pair;
    double now = monotonic_seconds();
    if (pair->counter < 0 || !launch.pid)
        return;
    if (now < pair->next_look || program_has_it(input)) {
        pair->next_look = now < pair->next_look ? pair->next_look : now + HOLDER_LOOK_SECONDS;
        return wait_at_most(pair->next_look - now);
    }
    if (!input->closed)
        INPUT_CLASS.settle(input, true);
    close(pair->counter);
    input->unread_fd = pair->counter = -1;
}

/* Without the program's end, all that the kernel tells is whether everything has been read. */
int64_t socket_pair_unread(const struct stream *input) {
    if (input->pair->counter >= 0)
        return unread(input->pair->counter);
    int queued = 0;
    struct pollfd state = {.fd = input->ours};
    ioctl(input->ours, SIOCOUTQ, &queued);
    bool dropped = poll(&state, 1, 0) > 0 && state.revents & POLLERR;
    return queued || dropped ? input->sink.written - input->reported : 0;
}

bool socket_pair_is_open(const struct stream *stream) {
    return stream->pair->counter >= 0 || !(stream->events & POLLHUP);
}

void socket_pair_shut(const struct stream *stream) {
    bool is_input = stream->descriptor.kind == STREAM_INPUT;
    shutdown(stream->ours, is_input ? SHUT_WR : SHUT_RD);
    if (is_input)
        close(stream->pair->reads);
}

static void pump_input(struct stream *stream) {
    struct socket_pair *pair = stream->pair;
    epoll_wait(pair->reads, &(struct epoll_event){0}, 1, 0);
    let_go_when_due(stream);
    INPUT_CLASS.pump(stream);
    if (stream->closed || stream->sink.written == stream->reported)
        return;
    wait_for(pair->reads, POLLIN, &pair->events);
    wait_at_most(UNREAD_LOOK_SECONDS); /* A read of part of one write wakes nobody. */
}

static void pump_output(struct stream *stream) {
    let_go_when_due(&streams[stream->descriptor.answers % stream_count]);
    OUTPUT_CLASS.pump(stream);
}

bool socket_pair_open(struct stream *stream) {
    static struct stream_class input, output;
    input = INPUT_CLASS;
    input.pump = pump_input;
    output = OUTPUT_CLASS;
    output.pump = pump_output;
    bool is_input = stream->descriptor.kind == STREAM_INPUT;
    stream->class = is_input ? &input : &output;
    return is_input ? open_input(stream) : open_output(stream);
}
