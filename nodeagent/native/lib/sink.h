/* Bytes on their way into a descriptor, written so that other writers' lines are not torn. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum sink_style {
    SINK_WHOLE,    /* A descriptor of our own that does not block. */
    SINK_FILE,     /* It takes a write of any length whole. */
    SINK_PIPE,     /* It does not block, but others may write to it too. */
    SINK_BLOCKING, /* Others share its flags, so it is asked before each small write. */
    SINK_SOCKET,
};

struct sink {
    int fd;
    enum sink_style style;
    char *bytes;
    size_t start, end, room;
    bool cut; /* The last line is incomplete, and its rest is on the way. */
    int64_t written;
};

void sink_add(struct sink *sink, const char *data, size_t length, bool cut);

/* Writes what it can without waiting. Returns 0, or the errno of a failed write. */
int sink_write(struct sink *sink);

/* Bytes that wait for the descriptor to be writable. */
size_t sink_ready(const struct sink *sink);

/* Drops what is unwritten. */
void sink_clear(struct sink *sink);

/* A pipe that has carried this much is enlarged. Not sooner: a user's pipes have a small quota. */
enum { BUSY_STREAM = 2 << 20, BUSY_PIPE = 512 << 10 };
