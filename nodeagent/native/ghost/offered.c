#include "offered.h"

#include <stdlib.h>
#include <string.h>

#include "channel.h"

void offered_add(struct offered *offered, const char *data, size_t length) {
    size_t kept = offered->end - offered->start;
    if (offered->untracked)
        return;
    if (offered->end + length > offered->room && offered->start) {
        memmove(offered->bytes, offered->bytes + offered->start, kept);
        offered->start = 0;
        offered->end = kept;
    }
    if (offered->end + length > offered->room) {
        offered->room = kept ? 2 * (kept + length) : length;
        offered->bytes = reallocate(offered->bytes, offered->room);
    }
    memcpy(offered->bytes + offered->end, data, length);
    offered->end += length;
}

bool offered_begins_with(const struct offered *offered, const char *data, size_t length) {
    return offered->untracked || (length <= offered->end - offered->start &&
                                  memcmp(offered->bytes + offered->start, data, length) == 0);
}

bool offered_is_uniform(const struct offered *offered, size_t length) {
    const char *first = offered->bytes + offered->start;
    return length && length <= offered->end - offered->start && !memcmp(first, first + 1, length - 1);
}

void offered_drop(struct offered *offered, size_t length) {
    if (length < offered->end - offered->start) {
        offered->start += length;
        return;
    }
    free(offered->bytes);
    *offered = (struct offered){.untracked = offered->untracked};
}
