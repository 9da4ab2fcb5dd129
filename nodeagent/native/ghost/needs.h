/* What the ghost tells its agent about a program of an elastic job, and its wait for a slot. */
#pragma once

#include <stdbool.h>

#include "fields.h"
#include "rule_table.h"

bool job_is_elastic(void);

bool needs_is_launcher(void);

/* The heading of the list's first pattern that fits the program or its script, or NULL. */
const char *needs_find_rule(enum table_list list);

/* Adds the facts to an Ask. */
void needs_write(struct writer *ask);

/* While a wait goes on, this must be called before each `wait_now`. It notes a wait that has
   become long enough for `timeout` and `sleep` to allow for it. */
void slot_wait_goes_on(void);
void slot_wait_ends(void);

/* Points an MPI launcher's variables at new host files: names, each followed by its content. */
void needs_give_host_files(char **files);
