#include "order.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record.h"

enum { MAX_FIELDS = 64 };

/* Without this index, most look-ups would walk through the whole environment. */
static struct {
    const char *name;
    size_t length;
    struct value value;
} fields[MAX_FIELDS];
static size_t field_count;
static void **blocks; /* All the memory that belongs to this order. */
static size_t block_count, block_room;

static void *own(void *block) {
    if (block_count == block_room &&
        !(blocks = realloc(blocks, (block_room = 2 * block_room + 256) * sizeof *blocks)))
        record_fail("read", "the order");
    return blocks[block_count++] = block;
}

void order_load(void) {
    while (block_count)
        free(blocks[--block_count]);
    struct stat file;
    if (fstat(record_fd, &file) < 0 || file.st_size < RECORD_SIZE)
        record_fail("read", "the order");
    ssize_t size = file.st_size - RECORD_SIZE;
    uint8_t *start = own(malloc(size + 1));
    if (!start || pread(record_fd, start, size, RECORD_SIZE) != size)
        record_fail("read", "the order");
    struct value order = {start, start + size}, name, value = {0};
    for (field_count = 0; field_next(order, &name, &value); field_count++) {
        if (field_count == MAX_FIELDS)
            record_fail("read", "the order");
        fields[field_count].name = value_bytes(name, &fields[field_count].length) ?: "";
        fields[field_count].value = value;
    }
}

struct value order_field(const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < field_count; i++)
        if (fields[i].length == length && !memcmp(fields[i].name, name, length))
            return fields[i].value;
    return (struct value){0};
}

const char *order_text(const char *name) {
    struct value value = order_field(name);
    const char *text = own(value_text(value));
    if (value.start && !text)
        record_fail("read", "the order");
    return text;
}

double order_number(const char *name) { return value_number(order_field(name)); }

char **order_list(const char *name) {
    char **items = value_texts(order_field(name));
    if (!items)
        record_fail("read", "the order");
    for (char **item = items; *item; item++)
        own(*item);
    return own(items);
}
