/* What a program has been offered of its input, and has not been known to read.

   A process that stays takes no turns, so it may read the same bytes from the real pipe. Comparing
   the pipe's first bytes with these is the only way to find that out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct offered {
    char *bytes;
    size_t start, end, room;
    bool untracked; /* No other process can read the pipe, so nothing is kept. */
};

void offered_add(struct offered *offered, const char *data, size_t length);

/* Whether `data` is what was offered first. */
bool offered_begins_with(const struct offered *offered, const char *data, size_t length);

/* Whether the first `length` bytes are all alike, as the tokens of a jobserver are. */
bool offered_is_uniform(const struct offered *offered, size_t length);

/* Forgets the first `length` bytes, or all if there are fewer. */
void offered_drop(struct offered *offered, size_t length);
