/* BLAKE2b with 32 bytes of output (RFC 7693), as `b2sum -l 256` prints it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[32];
};

struct hasher {
    uint64_t state[8], total;
    uint8_t block[128];
    size_t filled;
};

struct hasher hasher_begin(void);
void hasher_add(struct hasher *hasher, const void *bytes, size_t length);
struct digest hasher_end(struct hasher *hasher);

/* Of a plain file's content. False if it cannot be read. */
bool digest_of_file(int fd, struct digest *digest);
bool digest_of_path(const char *path, struct digest *digest);
