#include "digest.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const uint64_t INITIAL[8] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
};

/* The order in which each round takes the block's words: a hexadecimal digit for each. */
static const uint64_t WORD_ORDER[10] = {
    0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
    0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
    0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0,
};

static inline uint64_t rotate(uint64_t word, int bits) { return word >> bits | word << (64 - bits); }

/* Mixes 0 to 3 work on the columns of a 4 by 4 matrix, and 4 to 7 on its diagonals. */
static inline void mix(uint64_t work[16], int number, uint64_t first, uint64_t second) {
    int slant = number / 4;
    uint64_t *a = &work[number % 4], *b = &work[4 + (number + slant) % 4];
    uint64_t *c = &work[8 + (number + 2 * slant) % 4], *d = &work[12 + (number + 3 * slant) % 4];
    *d = rotate(*d ^ (*a += *b + first), 32);
    *b = rotate(*b ^ (*c += *d), 24);
    *d = rotate(*d ^ (*a += *b + second), 16);
    *b = rotate(*b ^ (*c += *d), 63);
}

static void compress(struct hasher *hasher, bool last) {
    uint64_t words[16], work[16];
    memcpy(words, hasher->block, sizeof words);
    memcpy(work, hasher->state, sizeof hasher->state);
    memcpy(work + 8, INITIAL, sizeof INITIAL);
    work[12] ^= hasher->total;
    work[14] ^= last ? UINT64_MAX : 0;
#pragma GCC unroll 12
    for (int round = 0; round < 12; round++) {
#pragma GCC unroll 8
        for (int number = 0; number < 8; number++) {
            unsigned pair = WORD_ORDER[round % 10] >> (56 - 8 * number) & 0xff;
            mix(work, number, le64toh(words[pair >> 4]), le64toh(words[pair & 15]));
        }
    }
    for (int i = 0; i < 8; i++)
        hasher->state[i] ^= work[i] ^ work[i + 8];
    hasher->filled = 0;
}

struct hasher hasher_begin(void) {
    struct hasher hasher = {0};
    memcpy(hasher.state, INITIAL, sizeof INITIAL);
    hasher.state[0] ^= 0x01010000 | sizeof(struct digest); /* No key, and no tree. */
    return hasher;
}

/* A full block waits until more comes, since the last one is compressed differently. */
void hasher_add(struct hasher *hasher, const void *bytes, size_t length) {
    for (const uint8_t *at = bytes; length;) {
        if (hasher->filled == sizeof hasher->block)
            compress(hasher, false);
        size_t room = sizeof hasher->block - hasher->filled, part = length < room ? length : room;
        memcpy(hasher->block + hasher->filled, at, part);
        hasher->filled += part;
        hasher->total += part;
        at += part;
        length -= part;
    }
}

struct digest hasher_end(struct hasher *hasher) {
    struct digest digest;
    memset(hasher->block + hasher->filled, 0, sizeof hasher->block - hasher->filled);
    compress(hasher, true);
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        digest.bytes[i] = hasher->state[i / 8] >> 8 * (i % 8);
    return digest;
}

bool digest_of_file(int fd, struct digest *digest) {
    char block[32 << 10];
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    struct hasher hasher = hasher_begin();
    ssize_t length;
    while ((length = pread(fd, block, sizeof block, hasher.total)) > 0)
        hasher_add(&hasher, block, length);
    *digest = hasher_end(&hasher);
    return length == 0;
}

bool digest_of_path(const char *path, struct digest *digest) {
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool known = digest_of_file(fd, digest);
    close(fd);
    return known;
}
