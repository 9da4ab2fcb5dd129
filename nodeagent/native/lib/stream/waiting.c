#include "waiting.h"

#include <malloc.h>
#include <time.h>

#include "channel.h"
#include "drop_pages.h"

enum { FOR_EVER = 3600 };
static const double IDLE_SECONDS = 0.05, WORTH_A_REST = 0.5;

static struct pollfd *polls;
static short **results;
static size_t count, room;
static double limit = FOR_EVER;

void wait_for(int fd, short events, short *found) {
    if (count == room) {
        room = 2 * room + 16;
        polls = reallocate(polls, room * sizeof *polls);
        results = reallocate(results, room * sizeof *results);
    }
    polls[count] = (struct pollfd){.fd = fd, .events = events};
    results[count++] = found;
}

void wait_at_most(double seconds) {
    if (seconds < limit)
        limit = seconds < 0 ? 0 : seconds;
}

static int poll_for(double seconds) { return poll(polls, count, (int)(seconds * 1000 + 0.999)); }

void wait_now(void) {
    for (size_t i = 0; i < count; i++)
        *results[i] = 0;
    if (limit < WORTH_A_REST) { /* The pages would only have to be fetched again. */
        poll_for(limit);
    } else if (poll_for(IDLE_SECONDS) == 0) {
        malloc_trim(0); /* Thousands of ghosts may wait at once, so an idle one holds no buffers. */
        channel_rest();
        drop_program_pages();
        poll_for(limit - IDLE_SECONDS);
    }
    for (size_t i = 0; i < count; i++)
        *results[i] |= polls[i].revents;
    count = 0;
    limit = FOR_EVER;
}

double monotonic_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
