/* Control messages as C reads and writes them: MessagePack maps from names to values.

   A value is nil, a truth value, a number, a string of text or of bytes, or a list of those.
   Readers treat whatever is missing, damaged or of another type as absent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Encoded bytes: a whole message, or one value in it. `start` is NULL for an absent value. */
struct value {
    const uint8_t *start, *end;
};

struct value field(struct value message, const char *name);

/* Goes through a message's fields. Start with a zeroed `value`. */
bool field_next(struct value message, struct value *name, struct value *value);

/* 0 if absent. True counts as 1. */
double value_number(struct value value);
uint64_t value_unsigned(struct value value); /* Exact, past 2^53 too. */

/* The bytes of a string, which have no NUL after them; or NULL. */
const char *value_bytes(struct value value, size_t *length);

/* A copy with a NUL after it, which the caller may free; or NULL. */
char *value_text(struct value value);

bool value_is(struct value value, const char *text);

/* The items of a list, and 0 for anything else. Start with a zeroed `item`. */
size_t value_count(struct value list);
bool value_next(struct value list, struct value *item);

/* Copies of a list's strings, followed by NULL. Returns NULL only if memory has run out. */
char **value_texts(struct value list);

/* A message that is being written. What does not fit is left out, and sets `overflowed`. */
struct writer {
    uint8_t *start, *at, *end;
    bool overflowed;
};

struct writer writer_begin(void *buffer, size_t size, const char *type);
void write_text(struct writer *, const char *name, const char *text); /* It must be UTF-8. */
void write_bytes(struct writer *, const char *name, const char *bytes);
void write_number(struct writer *, const char *name, uint64_t number);
void write_flag(struct writer *, const char *name, bool flag);
void write_list(struct writer *, const char *name, const char *const *items, size_t count);
