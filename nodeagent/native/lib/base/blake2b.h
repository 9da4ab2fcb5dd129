/* BLAKE2b with a digest of 256 bits and no key (RFC 7693), as `b2sum -l 256` computes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BLAKE2B_SIZE = 32 };

struct blake2b_state {
    uint64_t chain[8], counted, block[16];
    size_t filled;
};

/* For bytes that come in parts. More may be added after a result. */
void blake2b_begin(struct blake2b_state *state);
void blake2b_add(struct blake2b_state *state, const char *bytes, size_t length);
void blake2b_result(struct blake2b_state state, uint8_t digest[BLAKE2B_SIZE]);

void blake2b(const void *bytes, size_t length, uint8_t digest[BLAKE2B_SIZE]);

/* Hashes a whole file, and leaves its offset alone. Returns false, with errno, if a read fails. */
bool blake2b_file(int fd, uint8_t digest[BLAKE2B_SIZE]);
