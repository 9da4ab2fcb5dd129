/* Counts changes to the software that a node may keep in mind. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether `path` is software, and from now on watched. It need not exist. */
bool watch_software(const char *path);

uint64_t watch_changes(void);
