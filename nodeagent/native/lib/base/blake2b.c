#include "blake2b.h"

#include <endian.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 128, ROUNDS = 12 };

static const uint64_t INITIAL[8] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
};

static const uint8_t SCHEDULE[10][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
    {11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4},
    {7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
    {9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13},
    {2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
    {12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11},
    {13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
    {6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5},
    {10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0},
};

static inline uint64_t rotate(uint64_t word, int bits) { return word >> bits | word << (64 - bits); }

static inline void mix(uint64_t *v, int a, int b, int c, int d, uint64_t x, uint64_t y) {
    v[a] += v[b] + le64toh(x), v[d] = rotate(v[d] ^ v[a], 32);
    v[c] += v[d], v[b] = rotate(v[b] ^ v[c], 24);
    v[a] += v[b] + le64toh(y), v[d] = rotate(v[d] ^ v[a], 16);
    v[c] += v[d], v[b] = rotate(v[b] ^ v[c], 63);
}

static void compress(struct blake2b_state *state, bool is_last) {
    uint64_t v[16];
    const uint64_t *words = state->block;
    memcpy(v, state->chain, sizeof state->chain);
    memcpy(v + 8, INITIAL, sizeof INITIAL);
    v[12] ^= state->counted += state->filled;
    v[14] ^= is_last ? UINT64_MAX : 0;
#pragma GCC unroll 12
    for (int round = 0; round < ROUNDS; round++) {
        const uint8_t *order = SCHEDULE[round % 10];
        mix(v, 0, 4, 8, 12, words[order[0]], words[order[1]]);
        mix(v, 1, 5, 9, 13, words[order[2]], words[order[3]]);
        mix(v, 2, 6, 10, 14, words[order[4]], words[order[5]]);
        mix(v, 3, 7, 11, 15, words[order[6]], words[order[7]]);
        mix(v, 0, 5, 10, 15, words[order[8]], words[order[9]]);
        mix(v, 1, 6, 11, 12, words[order[10]], words[order[11]]);
        mix(v, 2, 7, 8, 13, words[order[12]], words[order[13]]);
        mix(v, 3, 4, 9, 14, words[order[14]], words[order[15]]);
    }
    for (int i = 0; i < 8; i++)
        state->chain[i] ^= v[i] ^ v[i + 8];
    state->filled = 0;
}

void blake2b_begin(struct blake2b_state *state) {
    *state = (struct blake2b_state){0};
    memcpy(state->chain, INITIAL, sizeof INITIAL);
    state->chain[0] ^= 0x01010000 | BLAKE2B_SIZE;
}

/* A full block waits for more input, since the last block is compressed differently. */
void blake2b_add(struct blake2b_state *state, const char *bytes, size_t length) {
    while (length) {
        if (state->filled == BLOCK)
            compress(state, false);
        size_t taken = length < BLOCK - state->filled ? length : BLOCK - state->filled;
        memcpy((char *)state->block + state->filled, bytes, taken);
        state->filled += taken, bytes += taken, length -= taken;
    }
}

void blake2b_result(struct blake2b_state state, uint8_t digest[BLAKE2B_SIZE]) {
    memset((char *)state.block + state.filled, 0, BLOCK - state.filled);
    compress(&state, true);
    for (int i = 0; i < BLAKE2B_SIZE; i++)
        digest[i] = state.chain[i / 8] >> i % 8 * 8;
}

void blake2b(const void *bytes, size_t length, uint8_t digest[BLAKE2B_SIZE]) {
    struct blake2b_state state;
    blake2b_begin(&state);
    blake2b_add(&state, bytes, length);
    blake2b_result(state, digest);
}

bool blake2b_file(int fd, uint8_t digest[BLAKE2B_SIZE]) {
    struct blake2b_state state;
    char piece[32 << 10];
    ssize_t length;
    blake2b_begin(&state);
    for (off_t at = 0; (length = pread(fd, piece, sizeof piece, at)) > 0; at += length)
        blake2b_add(&state, piece, length);
    blake2b_result(state, digest);
    return length == 0;
}
