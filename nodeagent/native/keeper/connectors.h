/* The connectors (connector/main.c) that a program leaves behind. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

bool is_connector(pid_t pid);

/* Call while the program has ended and the keeper has children. Returns true if these are only
   connectors, and worth waiting for. What the program wrote to a socket must be with the server
   before the script goes on, since the job's end would cut it off. */
bool connectors_are_finishing(void);
