#include "containers.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

static void *checked(void *block) {
    if (!block)
        errx(1, "out of memory");
    return block;
}

void *allocate(size_t size) { return checked(calloc(1, size ? size : 1)); }

void *duplicate(const void *bytes, size_t length) {
    char *copy = checked(malloc(length + 1));
    if (length)
        memcpy(copy, bytes, length);
    copy[length] = 0;
    return copy;
}

char *buffer_reserve(struct buffer *buffer, size_t length) {
    size_t used = buffer_length(buffer);
    /* Moving no more than has been taken keeps the cost for each byte constant. */
    if (buffer->start &&
        (!used || (buffer->end + length > buffer->room && used <= buffer->start))) {
        memmove(buffer->bytes, buffer->bytes + buffer->start, used);
        buffer->start = 0;
        buffer->end = used;
    }
    if (!buffer->bytes || buffer->end + length > buffer->room) {
        buffer->room = 2 * (buffer->end + length) + 1;
        buffer->bytes = checked(realloc(buffer->bytes, buffer->room));
    }
    return buffer->bytes + buffer->end;
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t length) {
    if (length)
        memcpy(buffer_reserve(buffer, length), bytes, length);
    buffer->end += length;
}

void buffer_release(struct buffer *buffer) {
    if (buffer_length(buffer))
        return;
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

static size_t index_of(const struct table *table, uint64_t key) {
    return (key * 0x9e3779b97f4a7c15 >> 32) & (table->size - 1);
}

static void grow(struct table *table) {
    struct table old = *table;
    *table = (struct table){.size = old.size ? 4 * old.size : 64};
    table->buckets = allocate(table->size * sizeof *table->buckets);
    for (size_t i = 0; i < old.size; i++) {
        for (struct link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            table_add(table, link, link->key);
        }
    }
    free(old.buckets);
}

void table_add(struct table *table, struct link *link, uint64_t key) {
    if (table->count == table->size)
        grow(table);
    struct link **bucket = &table->buckets[index_of(table, key)];
    *link = (struct link){*bucket, key};
    *bucket = link;
    table->count++;
}

void table_remove(struct table *table, struct link *link) {
    if (!table->size)
        return;
    for (struct link **at = &table->buckets[index_of(table, link->key)]; *at; at = &(*at)->next) {
        if (*at == link) {
            *at = link->next;
            table->count--;
            return;
        }
    }
}

static struct link *first_with(struct link *link, uint64_t key) {
    while (link && link->key != key)
        link = link->next;
    return link;
}

struct link *table_find(const struct table *table, uint64_t key) {
    return table->size ? first_with(table->buckets[index_of(table, key)], key) : NULL;
}

struct link *table_find_next(const struct link *link) { return first_with(link->next, link->key); }

struct link *table_step(const struct table *table, const struct link *link) {
    if (link && link->next)
        return link->next;
    for (size_t i = link ? index_of(table, link->key) + 1 : 0; i < table->size; i++)
        if (table->buckets[i])
            return table->buckets[i];
    return NULL;
}

uint64_t table_hash(uint64_t seed, const void *bytes, size_t length) {
    uint64_t hash = 0xcbf29ce484222325 ^ seed * 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}
