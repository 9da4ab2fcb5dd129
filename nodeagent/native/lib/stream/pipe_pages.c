#include "pipe_pages.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "channel.h"

enum { WIDE_BYTES = 64 << 10 };

struct funnel {
    int ends[2];
    ssize_t size; /* 0 until it is first needed. */
};

static struct funnel narrow, wide;

int unread(int fd) {
    int count = 0;
    ioctl(fd, FIONREAD, &count);
    return count;
}

static ssize_t pour(int fd, struct funnel *funnel, int size) {
    if (!funnel->size) {
        if (pipe2(funnel->ends, O_CLOEXEC | O_NONBLOCK) < 0) {
            fputs("bpspool: no pipe is left for a program's streams; raise `ulimit -n`\n", stderr);
            _exit(255);
        }
        fcntl(funnel->ends[1], F_SETPIPE_SZ, size); /* Over the user's quota, it stays smaller. */
        funnel->size = fcntl(funnel->ends[1], F_GETPIPE_SZ);
    }
    return splice(fd, NULL, funnel->ends[1], NULL, funnel->size, SPLICE_F_NONBLOCK);
}

static ssize_t pass_on(int fd, ssize_t count, page_taker *take, void *context) {
    char *bytes = count > 0 ? channel_room(count) : NULL;
    ssize_t length = bytes ? read(fd, bytes, count) : 0;
    if (length > 0)
        take(context, bytes, length);
    return length > 0 ? length : 0;
}

static size_t read_singly(int fd, size_t count, page_taker *take, void *context) {
    size_t done = 0;
    for (ssize_t length = 1; done < count && length; done += length) {
        length = pour(fd, &narrow, getpagesize());
        length = pass_on(narrow.ends[0], length, take, context);
    }
    return done;
}

size_t pipe_pages_read(int fd, size_t most, page_taker *take, void *context) {
    size_t waiting = unread(fd), done = 0; /* That count ends where a write did. */
    if (waiting <= (size_t)getpagesize())
        return pass_on(fd, waiting, take, context);
    size_t goal = waiting < most ? waiting : most;
    for (ssize_t length = 1; done + WIDE_BYTES <= goal && length > 0; done += length) {
        length = pour(fd, &wide, WIDE_BYTES);
        length = length == wide.size ? pass_on(wide.ends[0], length, take, context)
                 : length > 0        ? (ssize_t)read_singly(wide.ends[0], length, take, context)
                                     : 0;
    }
    /* The rest of a busy pipe waits for the next call, when it may fill the wide funnel. */
    return done ?: read_singly(fd, goal, take, context);
}
