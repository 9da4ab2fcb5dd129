/* Reads the table that process/rule_table.py compiles from the rules and the heuristics.
 *
 * It is a series of strings, each led by a letter and ended by a NUL. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum place { PLACE_UNRULED = 0, PLACE_STAY = 'S', PLACE_MOVE = 'M', PLACE_OWN = 'O' };

/* The lists. A TABLE_HEADING says something about the entries that follow it. */
enum table_list {
    TABLE_HEADING = 'h',
    TABLE_DEPENDENCY_HINT = 'w',    /* Headed by the reason. */
    TABLE_DEVICE_VARIABLE = 'g', /* Likewise. */
    TABLE_PATH_VARIABLE = 'l',   /* Headed by the characters between its paths. */
    TABLE_VALID_ANYWHERE = 'a',
    TABLE_UNSERVED_TREE = 'u',
    TABLE_BUILD_TOOL = 'b',
    TABLE_RETRY = 'r', /* Patterns as for a need, headed by the number of retries. */
    TABLE_AWAITS_REPAIR = 'f',
    TABLE_OWN_SOCKET = 'k',
    /* Patterns of PROGRAM/ARGUMENT, both as base names. The first two are headed by a variable. */
    TABLE_READS_CPU_NUMBER = '#',
    TABLE_READS_CPUINFO = '%',
    TABLE_CALLS_SYSCONF = '=',
    /* Only an elastic job has the rest. The first four are patterns of base names. */
    TABLE_LIMITS_TIME = '1',
    TABLE_PAUSES = '2',
    TABLE_MPI_LAUNCHER = '3',
    TABLE_RUNS_SCRIPTS = '4',
    TABLE_OPTION_WITH_VALUE = '5',
    TABLE_OPTION_WITH_CODE = '6',
    TABLE_NEED = '7', /* Names and paths, headed by CPUS MEMORY GPUS SOURCE. */
};

struct table {
    const char *text;
    size_t size;
};

struct table_query {
    const char *called, *resolved;
    char *const *argv, *const *environment;
    bool is_descendant;
};

struct table_entry {
    const char *text, *heading;
};

/* On failure the table is empty. */
bool table_open(struct table *table, const char *file);
void table_close(struct table *table);

/* On a match *reason points into the table. */
enum place table_find(const struct table *, const struct table_query *, const char **reason);

/* Whether the text fits a pattern with * and ?. */
bool table_fits(const char *pattern, const char *text);

/* Steps to the next entry of a list. Start with a zeroed `entry`. */
bool table_next(const struct table *, enum table_list list, struct table_entry *entry);

/* Gives the heading of the list's first pattern that fits the text, or NULL if none does. */
const char *table_match(const struct table *, enum table_list list, const char *text);
