/* The memory, buffers and hash tables of the view's two ends. Running out of memory ends either. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The struct that has `pointer` as its `member`. */
#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

void *allocate(size_t size);                       /* Zeroed. */
void *duplicate(const void *bytes, size_t length); /* A NUL follows the copy. */

/* Bytes that are added at the end and taken from the start. */
struct buffer {
    char *bytes;
    size_t start, end, room;
};

static inline size_t buffer_length(const struct buffer *buffer) {
    return buffer->end - buffer->start;
}

/* Returns the end, with room for `length` more bytes. The content may have moved. */
char *buffer_reserve(struct buffer *buffer, size_t length);
void buffer_add(struct buffer *buffer, const void *bytes, size_t length);

/* Gives an empty buffer's memory back. */
void buffer_release(struct buffer *buffer);

/* A member of a table has one of these for it. Several members may have the same key. */
struct link {
    struct link *next;
    uint64_t key;
};

struct table {
    struct link **buckets;
    size_t size, count;
};

void table_add(struct table *table, struct link *link, uint64_t key);
void table_remove(struct table *table, struct link *link); /* It need not be a member. */
struct link *table_find(const struct table *table, uint64_t key);
struct link *table_find_next(const struct link *link);

/* Steps through all members, from NULL to NULL. */
struct link *table_step(const struct table *table, const struct link *link);

/* FNV-1a, to make keys of. */
uint64_t table_hash(uint64_t seed, const void *bytes, size_t length);
