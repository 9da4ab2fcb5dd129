/* The frames on the spooler's socket; spooler/frames.py describes them. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PROTOCOL_VERSION = 1, MAX_FILE = 16 << 20 };

enum kind {
    CALL = 1, QUERY, ANSWER, INTERRUPT,
    OUT = 16, ERR, READ, WRITE, CREATE, REMOVE, STAT, RUN, BECOME, CATCH, EXIT, NOTICE,
    READ_PART = 29, GLOB, CAPTURE, RUN_ONCE,
};

/* `data` always has a NUL after its `size` bytes. */
struct bytes {
    char *data;
    size_t size, room;
};

void bytes_reserve(struct bytes *bytes, size_t more);
void bytes_add(struct bytes *bytes, const void *data, size_t size);
bool write_all(int fd, const char *data, size_t size);

/* Each is false when the connection is gone. */
bool frame_send(int fd, enum kind kind, const struct bytes *payload);
bool frame_send_number(int fd, enum kind kind, int32_t number, const struct bytes *data);
bool frame_receive(int fd, enum kind *kind, struct bytes *payload);

int32_t frame_number(const struct bytes *payload);
