/* A second try, on a node with a view, for a program that a node without one has refused. */
#pragma once

#include <stdbool.h>

/* Called before the environment changes. It takes out what retry_elsewhere() has put in. */
void retry_prepare(char **environment);

bool retry_is_under_way(void);

/* Starts the ghost afresh, under the same pid. Returns if the program has to stay. */
void retry_elsewhere(void);
