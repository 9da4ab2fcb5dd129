/* Bytes on their way into a descriptor, written so that what was one write is not torn. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* How some bytes end. It is the value of a MESSAGE_DATA. All of a sink's are DATA_PAGES, or none. */
enum data_end {
    DATA_WHOLE,   /* Where one of the program's writes did. */
    DATA_DOUBTED, /* Perhaps within a write, so an unfinished line waits for its rest. */
    DATA_PART,    /* Anywhere. The rest follows at once, and all waits for it. */
    DATA_PAGES,   /* They are one page of a pipe, or several full ones (pipe_pages.h). */
};

enum sink_style {
    SINK_WHOLE,    /* A descriptor of our own that does not block. */
    SINK_FILE,     /* It takes a write of any length whole. */
    SINK_PIPE,     /* It does not block, but others may write to it too. */
    SINK_BATCHES,  /* The same, but only some ends of writes are known, and those far apart. */
    SINK_BLOCKING, /* Others share its flags, so it is asked before each small write. */
    SINK_SOCKET,
};

struct sink {
    int fd;
    enum sink_style style;
    ssize_t (*write)(int, const void *, size_t); /* Or NULL for the system call. */
    char *bytes;
    size_t start, end, room;
    enum data_end cut;  /* Of the newest bytes. Set it to DATA_WHOLE if no more will come. */
    uint32_t *pieces;   /* For DATA_PAGES and batches: the lengths of the writes that are to be made. */
    size_t first_piece, piece_count;
    int64_t written;
    bool lacks_room, was_torn; /* Of a batch. No event tells when the first is over. */
};

void sink_add(struct sink *sink, const char *data, size_t length, enum data_end end);

/* Writes what it can without waiting. Returns 0, or the errno of a failed write. */
int sink_write(struct sink *sink);

/* Bytes that wait for the descriptor to be writable. */
size_t sink_ready(const struct sink *sink);

/* Drops what is unwritten. */
void sink_clear(struct sink *sink);

/* A pipe that has carried this much is enlarged. Not sooner: a user's pipes have a small quota. */
enum { BUSY_STREAM = 2 << 20, BUSY_PIPE = 512 << 10 };
