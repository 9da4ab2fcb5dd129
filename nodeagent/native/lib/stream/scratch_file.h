#pragma once

#include <stdbool.h>

/* Opens a file that has no name, on this host's own disk if it can. Returns -1 if there is no disk
   for it and `may_be_in_memory` is false. */
int scratch_file_open(const char *agent, bool may_be_in_memory);
