/* What the agent tells a warden or a keeper to do: named fields, written by nodeagent/launcher.py.

   A field is "NAME LENGTH\n", that many bytes, and a NUL. A name may be repeated. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct field {
    char *value; /* NULL before the first call of order_next(). */
    size_t length;
};

/* Reads the order from the claimed record. */
void order_load(void);

/* Steps to the next field of that name. */
bool order_next(const char *name, struct field *field);

/* The first field of that name: NULL, 0 or an empty list if there is none. */
const char *order_text(const char *name);
double order_number(const char *name);
char **order_list(const char *name); /* Each item ends in a NUL. */
