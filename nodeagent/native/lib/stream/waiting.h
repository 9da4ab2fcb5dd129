/* One turn of an event loop: each part says what it waits for, and then all wait together. */
#pragma once

#include <poll.h>

/* After the next wait, `*found` has the events that came. */
void wait_for(int fd, short events, short *found);

/* The next wait lasts no longer than this. */
void wait_at_most(double seconds);

void wait_now(void);

double monotonic_seconds(void);
