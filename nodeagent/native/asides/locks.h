/* Locks that this process holds for programs on a node. Each gives -1 and errno if it fails. */
#pragma once

#include <stdint.h>

#include "aside.h"

/* A new descriptor for the file with this mark, which is at the path or is open in this process. */
int locks_open(const char *path, uint32_t mark, bool is_flock);

/* Takes a descriptor, a type, a start and a length. A probe gives the last three of a rival. */
int locks_apply(enum aside verb, const int64_t *given, int64_t *rival);
