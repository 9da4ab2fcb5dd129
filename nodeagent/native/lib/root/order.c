#include "order.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record.h"

static struct value order;

void order_load(void) {
    struct stat file;
    if (fstat(record_fd, &file) < 0 || file.st_size < RECORD_SIZE)
        record_fail("read", "the order");
    ssize_t size = file.st_size - RECORD_SIZE;
    uint8_t *start = malloc(size + 1);
    if (!start || pread(record_fd, start, size, RECORD_SIZE) != size)
        record_fail("read", "the order");
    order = (struct value){start, start + size};
}

struct value order_field(const char *name) { return field(order, name); }

const char *order_text(const char *name) {
    struct value value = order_field(name);
    const char *text = value_text(value);
    if (value.start && !text)
        record_fail("read", "the order");
    return text;
}

double order_number(const char *name) { return value_number(order_field(name)); }

char **order_list(const char *name) {
    char **items = value_texts(order_field(name));
    if (!items)
        record_fail("read", "the order");
    return items;
}
