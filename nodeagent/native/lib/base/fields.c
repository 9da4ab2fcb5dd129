#include "fields.h"

#include <stdlib.h>
#include <string.h>

enum kind { DAMAGED, NIL, UNSIGNED, SIGNED, FLOAT, STRING, LIST, MAP };
enum { FALSE_TAG = 0xc2, BYTES_32 = 0xc6, UNSIGNED_64 = 0xcf, TEXT_32 = 0xdb };
enum { LIST_32 = 0xdd, MAP_16 = 0xde };

/* How a value begins. `number` is the value itself, or else its length or its count. */
struct head {
    enum kind kind;
    uint64_t number;
    const uint8_t *rest;
};

/* For the tags from 0xc0 to 0xdf: the kind, and how many bytes of `number` follow. */
static const struct {
    uint8_t kind, width;
} TAGS[32] = {
    [0x00] = {NIL, 0},      [0x02] = {UNSIGNED, 0}, [0x03] = {UNSIGNED, 0}, [0x04] = {STRING, 1},
    [0x05] = {STRING, 2},   [0x06] = {STRING, 4},   [0x0b] = {FLOAT, 8},    [0x0c] = {UNSIGNED, 1},
    [0x0d] = {UNSIGNED, 2}, [0x0e] = {UNSIGNED, 4}, [0x0f] = {UNSIGNED, 8}, [0x10] = {SIGNED, 1},
    [0x11] = {SIGNED, 2},   [0x12] = {SIGNED, 4},   [0x13] = {SIGNED, 8},   [0x19] = {STRING, 1},
    [0x1a] = {STRING, 2},   [0x1b] = {STRING, 4},   [0x1c] = {LIST, 2},     [0x1d] = {LIST, 4},
    [0x1e] = {MAP, 2},      [0x1f] = {MAP, 4},
};

static struct head long_head(const uint8_t *at, const uint8_t *end) {
    struct head head = {TAGS[*at - 0xc0].kind, *at == FALSE_TAG + 1, at + 1};
    int width = TAGS[*at - 0xc0].width;
    if (end - head.rest < width)
        return (struct head){DAMAGED, 0, end};
    if (head.kind == SIGNED && *head.rest & 0x80)
        head.number = UINT64_MAX;
    while (width--)
        head.number = head.number << 8 | *head.rest++;
    return head;
}

static struct head head_of(const uint8_t *at, const uint8_t *end) {
    if (!at || at >= end)
        return (struct head){DAMAGED, 0, end};
    struct head head = *at < 0x80   ? (struct head){UNSIGNED, *at, at + 1}
                       : *at < 0x90 ? (struct head){MAP, *at & 0x0f, at + 1}
                       : *at < 0xa0 ? (struct head){LIST, *at & 0x0f, at + 1}
                       : *at < 0xc0 ? (struct head){STRING, *at & 0x1f, at + 1}
                       : *at < 0xe0 ? long_head(at, end)
                                    : (struct head){SIGNED, (uint64_t)(int8_t)*at, at + 1};
    /* Each byte of a string, and each item of the others, takes a byte at least. */
    if (head.kind >= STRING && head.number > (uint64_t)(end - head.rest))
        head.kind = DAMAGED;
    return head;
}

static struct value value_at(const uint8_t *start, const uint8_t *end) {
    const uint8_t *at = start;
    for (uint64_t left = 1; left; left--) {
        struct head head = head_of(at, end);
        if (head.kind == DAMAGED)
            return (struct value){0};
        at = head.rest + (head.kind == STRING ? head.number : 0);
        left += head.kind == MAP ? 2 * head.number : head.kind == LIST ? head.number : 0;
    }
    return (struct value){start, at};
}

struct value field(struct value message, const char *name) {
    struct head head = head_of(message.start, message.end);
    struct value found = {.end = head.rest};
    for (uint64_t left = head.kind == MAP ? head.number : 0; left && found.end; left--) {
        struct value key = value_at(found.end, message.end);
        found = value_at(key.end, message.end);
        if (value_is(key, name))
            return found;
    }
    return (struct value){0};
}

bool field_next(struct value message, struct value *name, struct value *value) {
    struct head head = head_of(message.start, message.end);
    *name = value_at(value->start ? value->end : head.rest, message.end);
    *value = value_at(name->end, message.end);
    return head.kind == MAP && value->start;
}

double value_number(struct value value) {
    struct head head = head_of(value.start, value.end);
    double real;
    memcpy(&real, &head.number, sizeof real);
    return head.kind == UNSIGNED ? (double)head.number
           : head.kind == SIGNED ? (double)(int64_t)head.number
           : head.kind == FLOAT  ? real
                                 : 0;
}

uint64_t value_unsigned(struct value value) {
    struct head head = head_of(value.start, value.end);
    return head.kind == UNSIGNED ? head.number : 0;
}

const char *value_bytes(struct value value, size_t *length) {
    struct head head = head_of(value.start, value.end);
    *length = head.kind == STRING ? head.number : 0;
    return head.kind == STRING ? (const char *)head.rest : NULL;
}

char *value_text(struct value value) {
    size_t length;
    const char *bytes = value_bytes(value, &length);
    return bytes ? strndup(bytes, length) : NULL;
}

bool value_is(struct value value, const char *text) {
    size_t length;
    const char *bytes = value_bytes(value, &length);
    return bytes && length == strlen(text) && memcmp(bytes, text, length) == 0;
}

size_t value_count(struct value list) {
    struct head head = head_of(list.start, list.end);
    return head.kind == LIST ? head.number : 0;
}

bool value_next(struct value list, struct value *item) {
    if (!value_count(list))
        return false;
    *item = value_at(item->start ? item->end : head_of(list.start, list.end).rest, list.end);
    return item->start;
}

char **value_texts(struct value list) {
    char **texts = calloc(value_count(list) + 1, sizeof *texts), **next = texts;
    for (struct value item = {0}; texts && value_next(list, &item);)
        if (!(*next++ = value_text(item)))
            return NULL;
    return texts;
}

static void put(struct writer *writer, const void *bytes, size_t length) {
    writer->overflowed |= (size_t)(writer->end - writer->at) < length;
    if (!writer->overflowed)
        writer->at = mempcpy(writer->at, bytes, length);
}

static void put_head(struct writer *writer, uint8_t tag, uint64_t number) {
    put(writer, &tag, 1);
    for (int left = TAGS[tag - 0xc0].width; left--;)
        put(writer, &(uint8_t){number >> 8 * left}, 1);
}

static void put_string(struct writer *writer, uint8_t tag, const char *string) {
    put_head(writer, tag, strlen(string));
    put(writer, string, strlen(string));
}

static void put_name(struct writer *writer, const char *name) {
    put_string(writer, TEXT_32, name);
    if (!writer->overflowed)
        writer->start[2]++; /* The low byte of the map's count. */
}

struct writer writer_begin(void *buffer, size_t size, const char *type) {
    struct writer writer = {buffer, buffer, (uint8_t *)buffer + size, false};
    put_head(&writer, MAP_16, 0);
    write_text(&writer, "type", type);
    return writer;
}

void write_text(struct writer *writer, const char *name, const char *text) {
    put_name(writer, name);
    put_string(writer, TEXT_32, text);
}

void write_bytes(struct writer *writer, const char *name, const char *bytes) {
    put_name(writer, name);
    put_string(writer, BYTES_32, bytes);
}

void write_number(struct writer *writer, const char *name, uint64_t number) {
    put_name(writer, name);
    put_head(writer, UNSIGNED_64, number);
}

void write_flag(struct writer *writer, const char *name, bool flag) {
    put_name(writer, name);
    put_head(writer, FALSE_TAG + flag, 0);
}

void write_list(struct writer *writer, const char *name, const char *const *items, size_t count) {
    put_name(writer, name);
    put_head(writer, LIST_32, count);
    for (size_t i = 0; i < count; i++)
        put_string(writer, BYTES_32, items[i]);
}
