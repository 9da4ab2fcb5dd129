/* Finds the spooler, as spooler/home.py does. */
#pragma once

#include <stdbool.h>

/* Returns a connection. Waits for a spooler that is away, and starts a private one if none is set
 * up. Exits with status 2, never 1, if there can be none: to some callers 1 means "job is gone". */
int connect_to_spooler(bool repeated);
