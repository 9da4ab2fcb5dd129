/* Looks a program up in the table of rules that migrate/rules.py compiles. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum place { PLACE_UNRULED = 0, PLACE_STAY = 'S', PLACE_MOVE = 'M', PLACE_OWN = 'O' };

struct table {
    const char *text;
    size_t size;
};

struct table_query {
    const char *called, *resolved;
    char *const *argv, *const *environment;
    bool in_brood;
};

bool table_open(struct table *table, const char *file);
void table_close(struct table *table);

/* On a match *reason points into the table. */
enum place table_find(const struct table *, const struct table_query *, const char **reason);
