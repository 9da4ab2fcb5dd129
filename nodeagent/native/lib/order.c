#include "order.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record.h"

static char *start, *end;

void order_load(void) {
    struct stat file;
    if (fstat(record_fd, &file) < 0 || file.st_size < RECORD_SIZE)
        record_fail("read", "the order");
    ssize_t size = file.st_size - RECORD_SIZE;
    start = malloc(size + 1);
    if (!start || pread(record_fd, start, size, RECORD_SIZE) != size)
        record_fail("read", "the order");
    end = start + size;
    *end = 0;
}

bool order_next(const char *name, struct field *field) {
    size_t name_length = strlen(name);
    char *at = field->value ? field->value + field->length + 1 : start;
    while (at < end) {
        char *space = strchr(at, ' '), *newline;
        if (!space)
            break;
        size_t length = strtoul(space + 1, &newline, 10);
        if (*newline != '\n' || length >= (size_t)(end - newline - 1))
            break;
        if ((size_t)(space - at) == name_length && !memcmp(at, name, name_length)) {
            *field = (struct field){newline + 1, length};
            return true;
        }
        at = newline + length + 2;
    }
    return false;
}

const char *order_text(const char *name) {
    struct field field = {0};
    order_next(name, &field);
    return field.value;
}

double order_number(const char *name) {
    const char *text = order_text(name);
    return text ? strtod(text, NULL) : 0;
}

char **order_list(const char *name) {
    struct field field = {0};
    order_next(name, &field);
    size_t count = 0;
    for (size_t i = 0; i < field.length; i++)
        count += !field.value[i];
    char **items = calloc(count + 1, sizeof *items), *at = field.value;
    if (!items)
        record_fail("read", "the order");
    for (size_t i = 0; i < count; i++, at += strlen(at) + 1)
        items[i] = at;
    return items;
}
