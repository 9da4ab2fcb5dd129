/* sftp-server waits for as long as its job runs, so it gives back the pages of its start. */
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

#include "footprint.h"

static const struct timespec LONG_WAIT = {.tv_nsec = 500000000};

__attribute__((visibility("default"))) int poll(struct pollfd *watched, nfds_t count, int timeout) {
    static bool is_small;
    if (timeout < 0 && !is_small) {
        int ready = ppoll(watched, count, &LONG_WAIT, NULL);
        if (ready)
            return ready;
        is_small = true;
        footprint_shed();
    }
    struct timespec limit = {timeout / 1000, timeout % 1000 * 1000000L};
    return ppoll(watched, count, timeout < 0 ? NULL : &limit, NULL);
}

/* What poll() becomes in a server that was built with _FORTIFY_SOURCE. */
__attribute__((visibility("default"))) int __poll_chk(struct pollfd *watched, nfds_t count,
                                                      int timeout, size_t size) {
    (void)size;
    return poll(watched, count, timeout);
}
