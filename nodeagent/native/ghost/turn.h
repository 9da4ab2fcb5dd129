/* Makes ghosts that hold one pipe take turns, so that no byte is offered to two programs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "identity.h"

struct turn {
    enum { TURN_NONE, TURN_QUEUED, TURN_HELD, TURN_IGNORED } state;
    int fd;
    short events;
    double until; /* The end of the rest, of the patience, or of the shortest hold. */
    double rest;
};

/* Whether this ghost has the turn. If not, the next wait ends when asking again is worthwhile. */
bool turn_take(struct turn *turn, const struct identity *pipe);

/* Whether this ghost has had the turn for long enough, and another wants it. */
bool turn_is_due(struct turn *turn);

/* The longer a program leaves its turns unused, the later its ghost asks again. */
void turn_yield(struct turn *turn, bool used);
