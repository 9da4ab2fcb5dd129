/* The turn is an abstract socket named after the pipe, which a ghost loses even if it is killed.
   Others queue by connecting, and are woken when it closes. */
#include "turn.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "waiting.h"

static const double SHORTEST_HOLD = 0.02, SHORTEST_REST = 0.005, LONGEST_REST = 1;
static const double PATIENCE = 5; /* A ghost that is stopped never yields. */

static void enter(struct turn *turn, int state, double seconds) {
    turn->state = state;
    turn->events = 0;
    turn->until = monotonic_seconds() + seconds;
}

static void ask(struct turn *turn, const struct identity *pipe) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 +
                     sprintf(address.sun_path + 1, "bpspool-turn-%" PRIx64 "-%" PRIx64,
                             pipe->device, pipe->inode);
    turn->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(turn->fd, (void *)&address, size) == 0 && listen(turn->fd, SOMAXCONN) == 0)
        return enter(turn, TURN_HELD, SHORTEST_HOLD);
    bool taken = errno == EADDRINUSE;
    if (taken && connect(turn->fd, (void *)&address, size) == 0)
        return enter(turn, TURN_QUEUED, PATIENCE);
    close(turn->fd);
    /* The holder is just coming or going, unless that lasts. */
    turn->rest += SHORTEST_REST;
    enter(turn, taken && turn->rest < 2 * LONGEST_REST ? TURN_NONE : TURN_IGNORED, SHORTEST_REST);
}

bool turn_take(struct turn *turn, const struct identity *pipe) {
    if (turn->state == TURN_QUEUED && (turn->events || monotonic_seconds() >= turn->until)) {
        close(turn->fd);
        enter(turn, turn->events ? TURN_NONE : TURN_IGNORED, 0);
    }
    if (turn->state == TURN_NONE && monotonic_seconds() >= turn->until)
        ask(turn, pipe);
    if (turn->state == TURN_HELD || turn->state == TURN_IGNORED)
        return true;
    if (turn->state == TURN_QUEUED)
        wait_for(turn->fd, POLLIN, &turn->events);
    wait_at_most(turn->until - monotonic_seconds());
    return false;
}

bool turn_is_due(struct turn *turn) {
    if (turn->state != TURN_HELD)
        return false;
    if (!turn->events) {
        wait_for(turn->fd, POLLIN, &turn->events);
        return false;
    }
    double left = turn->until - monotonic_seconds();
    if (left > 0)
        wait_at_most(left);
    return left <= 0;
}

void turn_yield(struct turn *turn, bool used) {
    if (turn->state != TURN_HELD && turn->state != TURN_QUEUED)
        return;
    close(turn->fd);
    double longer = 2 * turn->rest + SHORTEST_REST;
    turn->rest = used ? SHORTEST_REST : longer < LONGEST_REST ? longer : LONGEST_REST;
    enter(turn, TURN_NONE, turn->rest);
}
